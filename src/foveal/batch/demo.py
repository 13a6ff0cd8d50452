"""Running each task on its own example, as its command would, into one report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from foveal.batch.output_directory import OutputDirectory
from foveal.batch.record import Record
from foveal.batch.report import write_report
from foveal.batch.run import Batch
from foveal.errors import FovealError
from foveal.evaluation.plots import show_image
from foveal.imaging.drawing import write_png
from foveal.imaging.resize import center_crop
from foveal.io.atomic import atomic_write, write_figure
from foveal.io.images.read_write import load_image
from foveal.task_api.job import IMAGE_OUTPUT_TYPE, Summary, SummaryFigure
from foveal.task_api.options import Options
from foveal.task_api.task import AnyTask
from foveal.tasks import TASKS

_CROP_FRACTION = 0.86
_FIGURE_CAPTION = "The result beside the ground truth"


def run_demos(output_directory: Path, print_message: Callable[[str], None]) -> Path:
    """Return the path of the report."""
    summaries = {}
    figure_paths = {}
    records: dict[str, Record] = {}
    for name, task in TASKS.items():
        figure, measurements = task.demo(partial(_run_example, task, output_directory, records))
        figure_paths[name] = output_directory / f"{name}.png"
        write_figure(figure, figure_paths[name])
        summaries[name] = _build_summary(name, figure, measurements)
        print_message(f"{name}: {measurements}")
    write_figure(_plot_overview(records), output_directory / "overview.png")
    with OutputDirectory(output_directory) as directory:
        return write_report(directory.manifest, summaries, figure_paths)


def _build_summary(task_name: str, figure: Figure, measurements: str) -> Summary:
    summary_figure = SummaryFigure(task_name, _FIGURE_CAPTION, lambda: figure)
    return Summary(lines=[measurements], figures=[summary_figure])


def _run_example(
    task: AnyTask,
    output_directory: Path,
    records: dict[str, Record],
    pixels: np.ndarray,
    options: Options,
) -> dict[str, Any]:
    source = output_directory / "inputs" / f"{task.name}-example.png"
    with atomic_write(source) as temporary_path:
        write_png(pixels, temporary_path)
    model = task.models.load_model()
    with Batch(task, model, options, [source], output_directory, overwrite=True) as batch:
        (record,) = batch
    if record.status != "ok":
        raise FovealError(f"{source}: {record.message}")
    records[task.name] = record
    return record.to_json()


def _plot_overview(records: dict[str, Record]) -> Figure:
    """Plot a square crop of each input above the same crop of its result."""
    figure = Figure(figsize=(3 * len(records), 6.3), layout="constrained")
    grid = figure.subplots(2, len(records))
    for column, (name, record) in zip(grid.T, records.items(), strict=True):
        paths = record.input, record.outputs.get("overlay") or record.outputs[IMAGE_OUTPUT_TYPE]
        for axes, path, title in zip(column, paths, (TASKS[name].title, ""), strict=True):
            pixels = load_image(path).to_array()
            crop_size = round(_CROP_FRACTION * min(pixels.shape[:2]))
            show_image(axes, center_crop(pixels, crop_size), title)
    return figure
