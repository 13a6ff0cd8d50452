"""The demo: a simulated scan, and its measurement beside the ground truth."""

from matplotlib.figure import Figure

from foveal.evaluation.plots import show_image
from foveal.io.images.read_write import load_image
from foveal.task_api.task import RESEARCH_ONLY, DemoRunner
from foveal.tasks.fetal_head.data.synthetic import PIXEL_SIZE, SKULL, render_phantom
from foveal.tasks.fetal_head.options import FetalHeadOptions


def run_demo(run: DemoRunner[FetalHeadOptions]) -> tuple[Figure, str]:
    scan = render_phantom()
    true_hc_mm = SKULL.perimeter * PIXEL_SIZE
    record = run(scan, FetalHeadOptions(str(PIXEL_SIZE)))
    measurement = f"HC {record['hc_mm']:.1f} mm"
    figure = Figure(figsize=(15.6, 5.9), layout="constrained")
    input_axes, result_axes = figure.subplots(1, 2)
    show_image(input_axes, scan, f"Synthetic scan, true HC {true_hc_mm:.1f} mm")
    input_axes.plot(*SKULL.sample_outline().T, ":", color="lime", linewidth=1)
    overlay = load_image(record["outputs"]["overlay"]).to_array()
    show_image(result_axes, overlay, f"Measured {measurement}. {RESEARCH_ONLY}")
    return figure, f"{measurement} in a synthetic scan whose true HC is {true_hc_mm:.1f} mm"
