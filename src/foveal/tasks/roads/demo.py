"""The demo: the roads of a synthetic village, next to the ground truth."""

import shapely
from matplotlib.figure import Figure

from foveal.evaluation.plots import show_image
from foveal.io.images.read_write import load_image
from foveal.task_api.task import DemoRunner
from foveal.tasks.roads.data.synthetic import RESOLUTION, generate_village
from foveal.tasks.roads.options import RoadsOptions


def run_demo(run: DemoRunner[RoadsOptions]) -> tuple[Figure, str]:
    image, _, lines = generate_village()
    record = run(image, RoadsOptions(RESOLUTION))
    expected = f"{shapely.length(lines).sum() * RESOLUTION:,.0f} m"
    predicted = f"{record['length_m']:,.0f} m of road with {record['junctions']} junctions"
    figure = Figure(figsize=(15.6, 8.1), layout="constrained")
    input_axes, output_axes = figure.subplots(1, 2)
    show_image(input_axes, image, f"Synthetic village with {expected} of road (dotted)")
    for line in lines:
        x, y = shapely.get_coordinates(line).T - 0.5
        input_axes.plot(x, y, ":", color="lime", scalex=False, scaley=False)
    overlay = load_image(record["outputs"]["overlay"]).to_array()
    show_image(output_axes, overlay, f"Predicted: {predicted}")
    return figure, f"{predicted} (ground truth: {expected})"
