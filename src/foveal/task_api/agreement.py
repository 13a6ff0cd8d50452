"""Agreement between two methods that measure the same inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LIMIT_Z_SCORE = 1.96
_MAX_COLUMNS = 2


@dataclass(frozen=True)
class Agreement:
    """Bland-Altman statistics of predicted minus reference. One pair gives only the bias."""

    bias: float
    mean_absolute_error: float
    std: float | None = None
    limits: tuple[float, float] | None = None
    icc: float | None = None

    @classmethod
    def from_pairs(cls, pairs: ArrayLike) -> Self:
        """`pairs` is N×2: the predicted and the reference value of each input."""
        values = np.asarray(pairs, float)
        differences = values[:, 0] - values[:, 1]
        bias = float(differences.mean())
        error = float(np.abs(differences).mean())
        if len(values) < 2:
            return cls(bias, error)
        std = float(differences.std(ddof=1))
        limits = (bias - _LIMIT_Z_SCORE * std, bias + _LIMIT_Z_SCORE * std)
        return cls(bias, error, std, limits, compute_icc(values))


def compute_icc(ratings: np.ndarray) -> float | None:
    """Return ICC(2,1) of Shrout and Fleiss: two-way random, absolute agreement, single rater.

    `ratings` has a row per target and a column per rater. The result is None without variance.
    """
    target_count, rater_count = ratings.shape
    target_means = ratings.mean(1, keepdims=True)
    rater_means = ratings.mean(0)
    residuals = ratings - target_means - rater_means + ratings.mean()
    between_targets = rater_count * target_means.var(ddof=1)
    between_raters = target_count * rater_means.var(ddof=1)
    error = np.square(residuals).sum() / ((target_count - 1) * (rater_count - 1))
    rater_variance = rater_count * (between_raters - error) / target_count
    total = between_targets + (rater_count - 1) * error + rater_variance
    return float((between_targets - error) / total) if total > 1e-12 else None


def plot_bland_altman(pairs: Mapping[str, Sequence[tuple[float, float]]]) -> Figure:
    """Return a panel for each named measurement, from (predicted, reference) pairs."""
    from matplotlib.figure import Figure

    column_count = min(len(pairs), _MAX_COLUMNS)
    row_count = -(-len(pairs) // column_count)
    figure = Figure(figsize=(6 * column_count, 4.4 * row_count), layout="constrained")
    for index, (name, values) in enumerate(pairs.items(), 1):
        axes = figure.add_subplot(row_count, column_count, index)
        predicted, reference = np.transpose(values)
        agreement = Agreement.from_pairs(values)
        axes.scatter((predicted + reference) / 2, predicted - reference, s=14)
        axes.axhline(agreement.bias, color="black", label=f"bias {agreement.bias:+.2f}")
        if agreement.limits:
            lower, upper = agreement.limits
            label = f"95% limits {lower:+.2f} to {upper:+.2f}"
            axes.axhline(lower, color="gray", linestyle="--", label=label)
            axes.axhline(upper, color="gray", linestyle="--")
        axes.set(title=name, xlabel="Mean of model and reference", ylabel="Model minus reference")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, frameon=False)
    return figure
