"""A synthetic smear beside its count."""

from matplotlib.figure import Figure
from matplotlib.patches import Circle

from foveal.evaluation.plots import show_image
from foveal.io.images.read_write import load_image
from foveal.task_api.task import DemoRunner
from foveal.tasks.malaria.data.scene import CELL_DIAMETER, CENTER, INFECTED
from foveal.tasks.malaria.data.synthetic import render_smear
from foveal.tasks.malaria.options import MalariaOptions


def run_demo(run: DemoRunner[MalariaOptions]) -> tuple[Figure, str]:
    image, cells = render_smear()
    infected_cells = cells[cells[:, INFECTED] == 1]
    record = run(image, MalariaOptions())
    expected = f"{len(infected_cells)} of {len(cells)}"
    figure = Figure(figsize=(15.6, 6.2), layout="constrained")
    input_axes, result_axes = figure.subplots(1, 2, subplot_kw={"anchor": "N"})
    show_image(input_axes, image, f"Synthetic smear: {expected} red cells are infected (circled)")
    for cell in infected_cells:
        input_axes.add_patch(Circle(cell[CENTER], 0.7 * CELL_DIAMETER, fill=False, linestyle="--"))
    show_image(result_axes, load_image(record["outputs"]["overlay"]).to_array(), "Counted")
    counts = f"{record['infected']} of {record['red_cells']} red cells infected"
    return figure, f"{counts} (ground truth: {expected})"
