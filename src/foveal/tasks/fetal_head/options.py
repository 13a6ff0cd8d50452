"""The options of `foveal fetal-head`."""

from dataclasses import dataclass

from foveal.task_api.options import WebParameter, define_option

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class FetalHeadOptions:
    pixel_size: str | None = define_option(
        None,
        "Pixel size, mm",
        "Millimeters per pixel, or a CSV table of file names and sizes.",
        metavar="MM|TABLE",
        web=WebParameter(float, "For scans that have no calibration."),
        file_suffixes=_TABLE_SUFFIXES,
    )
    age: str | None = define_option(
        None,
        "Known age, weeks",
        "Known gestational age (20.5 or 20+3), or a table, for the HC centile.",
        metavar="WEEKS|TABLE",
        web=WebParameter(float, "For the head circumference centile."),
        file_suffixes=_TABLE_SUFFIXES,
    )
    full_frame: bool = define_option(
        False, "Full frame in overlays", "Show the full frame in overlays, with any burnt-in names."
    )
    reference: str | None = define_option(
        None,
        "Manual measurements",
        "A CSV table of file names and manual measurements, to report the agreement with.",
        metavar="TABLE",
        file_suffixes=_TABLE_SUFFIXES,
    )

    def __post_init__(self) -> None:
        from foveal.tasks.fetal_head.scan_options import OptionSources

        # An invalid table is reported once, before any input is processed.
        OptionSources.from_values(self.pixel_size, self.age, self.reference)
