"""Parasitemia, with an interval for the sampling error and the model's false positives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from scipy.special import betaincinv

from foveal.runtime.card import ModelCard

_TAIL_PROBABILITY = 0.025

type InputType = Literal["field", "single"]


@dataclass(frozen=True)
class Parasitemia:
    """The percentage of red cells that are infected, and its 95% interval."""

    percent: float
    low: float
    high: float

    @classmethod
    def from_counts(
        cls, infected: int, red_cells: int, false_positive_percent: float, miss_percent: float = 0
    ) -> Self:
        """Return the exact interval, widened for false positives and for missed parasites."""
        low, high = compute_exact_interval(infected, red_cells)
        rate = false_positive_percent / 100
        low = (low - rate) / (1 - rate) if low > rate else 0
        high = min(high / max(1 - miss_percent / 100, 0.01), 1)
        return cls(100 * infected / red_cells, 100 * low, 100 * high)

    @classmethod
    def from_records(cls, records: Sequence[Mapping[str, Any]]) -> Self:
        """Return the total of one or more counted fields, from their record fields."""
        return cls.from_counts(
            sum(record["infected"] for record in records),
            sum(record["red_cells"] for record in records),
            max(record["false_alarm_percent"] for record in records),
            max(record.get("miss_percent") or 0 for record in records),
        )

    @property
    def exceeds_false_positives(self) -> bool:
        return self.low > 0


@dataclass(frozen=True)
class OperatingPoint:
    """A threshold and its error rate, from the validation split of a model's training data."""

    threshold: float  # the logit above which a cell is labelled infected
    false_positive_percent: float  # the 95th percentile over slides, or the upper 95% limit
    miss_percent: float

    @classmethod
    def from_card(cls, card: ModelCard, input_type: InputType) -> Self:
        false_positives = round(card.scores[f"{input_type}_false_alarms"])
        negatives = round(card.scores[f"{input_type}_uninfected_cells"])
        _, rate = compute_exact_interval(false_positives, negatives)
        slide_percent = card.scores.get(f"{input_type}_slide_false_alarm_percent", 0)
        miss_percent = card.scores.get(f"{input_type}_miss_percent", 0)
        threshold = card.scores[f"{input_type}_threshold"]
        return cls(threshold, max(100 * rate, slide_percent), miss_percent)


def compute_exact_interval(count: int, total: int) -> tuple[float, float]:
    """Return the Clopper-Pearson 95% interval of a proportion."""
    low = betaincinv(count, total - count + 1, _TAIL_PROBABILITY) if count else 0
    high = betaincinv(count + 1, total - count, 1 - _TAIL_PROBABILITY) if count < total else 1
    return float(low), float(high)
