"""A run's log as a table and as curves, and a grid of its training examples."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from foveal.evaluation.plots import plot_image_grid
from foveal.io.atomic import atomic_write, write_figure
from foveal.io.tables import write_table
from foveal.training.module import AnyTrainingModule, Sampler

_SAMPLE_COUNT = 16


def write_samples(module: AnyTrainingModule, sampler: Sampler, run_directory: Path) -> None:
    images = module.draw_samples(sampler.sample_batch(np.random.default_rng(0), _SAMPLE_COUNT, 1))
    title = "Training examples after augmentation, with their targets"
    figure = plot_image_grid([("", image) for image in images], title)
    write_figure(figure, run_directory / "samples.png")


def write_log(rows: list[dict[str, float]], run_directory: Path) -> None:
    rounded_rows = ({name: round(value, 4) for name, value in row.items()} for row in rows)
    with atomic_write(run_directory / "log.csv") as temporary_path:
        write_table(temporary_path, rows[0], rounded_rows)

    figure = Figure(figsize=(11, 4), layout="constrained")
    loss_axes, score_axes = figure.subplots(1, 2)
    minutes = [row["minutes"] for row in rows]
    for name in (name for name in rows[0] if name not in ("step", "minutes")):
        axes = loss_axes if name == "loss" else score_axes
        axes.plot(minutes, [row[name] for row in rows], marker=".", label=name)
    loss_axes.set(xlabel="minutes", title="Training loss")
    score_axes.set(xlabel="minutes", title="Validation scores")
    figure.legend(*score_axes.get_legend_handles_labels(), loc="outside right upper")
    write_figure(figure, run_directory / "curves.png")
