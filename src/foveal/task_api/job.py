"""How a batch turns one input file into a task's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from foveal.errors import UsageError
from foveal.io.formats import ImageFormat, is_image_file
from foveal.runtime.model import Model
from foveal.task_api.options import Options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The output type of a restored image, which is the only one that another run may take as input.
IMAGE_OUTPUT_TYPE = "image"
_RESULT_SUFFIXES = (".csv", ".json", ".geojson", ".gpkg", ".graphml", ".shp")

type Status = Literal["ok", "no_result", "error"]
type ProgressCallback = Callable[[float], None]  # receives the completed fraction of one input
type Writer = Callable[[Path], None]
type ResultContext = Mapping[str, Any]  # JSON; see `Job.get_context`
type TableRows = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Outcome:
    """The result for one input, with a writer for each of its output files."""

    writers: Mapping[str, Writer]  # by output type, such as "mask"
    fields: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    status: Status = "ok"
    message: str | None = None
    render_preview: Callable[[], np.ndarray] | None = None  # uint8 pixels for the thumbnail


@dataclass(frozen=True)
class SummaryInput:
    """One stored result, as `Job.summarize_results` receives it."""

    source: Path  # absolute
    status: Status
    fields: Mapping[str, Any]  # list-valued fields are empty
    options: Mapping[str, Any] = field(default_factory=dict)  # as resolved for this input
    context: ResultContext = field(default_factory=dict)
    content_hash: str | None = None  # equal for byte-identical inputs; None after an error


@dataclass(frozen=True)
class SummaryFigure:
    """A plot that is written to `stem`.png and embedded in the report."""

    stem: str
    caption: str
    draw: Callable[[], Figure]


@dataclass(frozen=True)
class ReportTable:
    """A table in the report. With `sources`, each row shows the thumbnail of its input."""

    title: str
    rows: TableRows
    sources: Sequence[Path] = ()


@dataclass(frozen=True)
class Summary:
    """What a task derives from all its results in an output directory."""

    tables: Mapping[str, TableRows] = field(default_factory=dict)  # CSV files, by stem
    lines: Sequence[str] = ()  # printed, and shown in the report
    figures: Sequence[SummaryFigure] = ()
    report_tables: Sequence[ReportTable] = ()
    # Appended to results.csv, by `SummaryInput.source`.
    extra_columns: Mapping[Path, Mapping[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class MergedInput:
    """Several inputs that are read as one, through a file in the output directory."""

    name: str
    members: Sequence[Path]
    content: bytes


class Job[OptionsT: Options, ResolvedT: Options, InputT](ABC):
    """The steps that a batch runs for each input of a task.

    `OptionsT` holds the options of the whole run. `ResolvedT` holds those that apply to one input,
    for example after a table lookup; they are stored with the result, and decide whether a rerun
    may reuse it. `InputT` is the decoded input.
    """

    FIELDS: ClassVar[tuple[str, ...]] = ()  # the record's task-specific fields
    SUMMARY_FIELDS: ClassVar[Mapping[str, str]] = {}  # labels of the fields that reports display
    HAS_WINDOWS: ClassVar[bool] = False  # whether `Model.map_windows` can distribute one input

    def accepts_file(self, path: Path) -> bool:
        """Return whether a file found in an input directory gets a result row."""
        return is_image_file(path)

    def merge_inputs(
        self, sources: Iterable[Path], output_directory: Path, options: OptionsT, /
    ) -> Iterable[MergedInput]:
        """Return the groups of `sources` that are processed as one input."""
        return ()

    @abstractmethod
    def get_output_suffixes(self, path: Path, options: OptionsT) -> dict[str, str]:
        """Return the text that follows the input's stem in each output type's file name.

        No suffix may be the end of another.
        """

    def get_single_file_options(self, output: Path, options: OptionsT) -> OptionsT | None:
        """Return the options that write the only output to `output`, or None for a directory."""
        if ImageFormat.from_suffix(output) or output.suffix.lower() in _RESULT_SUFFIXES:
            raise UsageError(
                f"output must be a directory, since each input has several outputs, got {output}"
            )
        return None

    def list_dependencies(self, path: Path) -> Iterable[Path]:
        """Return the other files that are part of the input, such as a mosaic's tiles.

        A change to one of them invalidates the stored result.
        """
        return ()

    @abstractmethod
    def resolve_options(self, path: Path, options: OptionsT) -> ResolvedT:
        """Return the options that apply to the input at `path`."""

    @abstractmethod
    def read_input(self, path: Path, options: ResolvedT, /) -> InputT:
        """Decode the input. This runs in a reader thread while the network is busy."""

    @abstractmethod
    def process_input(
        self, loaded: InputT, model: Model, options: ResolvedT, on_progress: ProgressCallback, /
    ) -> Outcome:
        """Run the model. Encoding is deferred to the outcome's writers."""

    def get_context(self, path: Path, options: OptionsT, previous: ResultContext) -> ResultContext:
        """Return the options that affect only the summary, as they apply to the input at `path`.

        The context is stored with the result, so that a run on other inputs cannot change it. It
        does not affect reuse. `previous` is the stored context, or empty with `overwrite`; its
        values should be retained for the options that this run omits.
        """
        return {}

    def summarize_results(self, results: Iterable[SummaryInput]) -> Summary:
        """Summarize this task's results in an output directory, which arrive in path order."""
        return Summary()


type AnyJob = Job[Any, Any, Any]
