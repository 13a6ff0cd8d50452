"""The agreement and growth plots."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from foveal.tasks.fetal_head.inference.biometry import (
    INTERGROWTH_RANGE_WEEKS,
    compute_hc_distribution,
)

_CENTILE_STYLES = {3: ":", 10: "--", 50: "-", 90: "--", 97: ":"}


def plot_centiles(points: Sequence[tuple[float, float]]) -> Figure:
    """Return (age in weeks, HC in mm) `points` on the INTERGROWTH-21st centiles."""
    figure = Figure(figsize=(8, 5.4), layout="constrained")
    axes = figure.subplots()
    weeks = np.linspace(*INTERGROWTH_RANGE_WEEKS, 53)
    distributions = list(filter(None, map(compute_hc_distribution, weeks)))
    for centile, style in _CENTILE_STYLES.items():
        curve = [distribution.inv_cdf(centile / 100) for distribution in distributions]
        axes.plot(weeks, curve, style, color="gray", linewidth=1)
        axes.text(weeks[-1] + 0.15, curve[-1], str(centile), va="center", fontsize="small")
    axes.plot(*np.transpose(points), "o", markersize=4)
    axes.set(
        title="INTERGROWTH-21st centiles",
        xlabel="Known gestational age (weeks)",
        ylabel="Head circumference (mm)",
    )
    return figure
