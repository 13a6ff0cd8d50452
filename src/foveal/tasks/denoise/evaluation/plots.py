"""The bar chart of `foveal evaluate denoise`."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

_METRIC_TITLES = {"psnr": "PSNR (dB)", "ssim": "SSIM", "ms": "Time (ms)"}


def plot_scores(rows: Sequence[Mapping[str, str | float]]) -> Figure:
    """Return one panel per metric, with a bar for each method and noise."""
    rows = [row for row in rows if row["noise"] != "clean"]
    labels = list(dict.fromkeys(str(row["noise"]).replace(" ", "\n") for row in rows))
    methods = list(dict.fromkeys(row["method"] for row in rows))
    bar_width = 1 / (len(methods) + 1)
    figure = Figure(figsize=(15, 4.2), layout="constrained")
    for axes, (metric, title) in zip(figure.subplots(1, 3), _METRIC_TITLES.items(), strict=True):
        for index, method in enumerate(methods):
            positions = np.arange(len(labels)) + (index - (len(methods) - 1) / 2) * bar_width
            heights = [row[metric] for row in rows if row["method"] == method]
            axes.bar(positions, heights, bar_width, label=method)
        axes.set(title=title, xticks=range(len(labels)), xticklabels=labels)
        axes.set_yscale("log" if metric == "ms" else "linear")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(methods))
    return figure
