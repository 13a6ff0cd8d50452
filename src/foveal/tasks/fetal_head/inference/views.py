"""The classes that the network predicts, in the order of its logits."""

from enum import IntEnum


class View(IntEnum):
    """The anatomy that a frame shows."""

    HEAD = 0
    INTRAPARTUM = 1  # with the inferior end of the symphysis on the right
    INTRAPARTUM_MIRRORED = 2
    ABDOMEN = 3
    FEMUR = 4
    THORAX = 5
    OTHER = 6

    @property
    def has_head(self) -> bool:
        return self <= View.INTRAPARTUM_MIRRORED

    @property
    def mirrored_view(self) -> View:
        """The view of the same frame after a horizontal flip."""
        pair = {View.INTRAPARTUM, View.INTRAPARTUM_MIRRORED}
        return (pair - {self}).pop() if self in pair else self


class Plane(IntEnum):
    """The axial plane through the brain, in the head view."""

    TRANSTHALAMIC = 0
    TRANSVENTRICULAR = 1
    TRANSCEREBELLAR = 2
    OTHER = 3

    @property
    def is_valid_for_biometry(self) -> bool:
        return self <= Plane.TRANSVENTRICULAR
