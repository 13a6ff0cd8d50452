"""A batch: one task over many inputs, from planning the outputs to writing the report."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Self

from foveal.batch.input_tracking import InputTracker, remove_superseded_results
from foveal.batch.local_executor import run_locally
from foveal.batch.manifest import OutputManifest
from foveal.batch.output_directory import OutputDirectory, Reports
from foveal.batch.output_paths import DirectoryPlan, FilePlan, Plan
from foveal.batch.record import Record
from foveal.batch.result_writer import ResultWriter
from foveal.batch.reuse import StepBuilder
from foveal.errors import UsageError
from foveal.runtime.model import Model
from foveal.task_api.job import ProgressCallback, Summary
from foveal.task_api.options import Options
from foveal.task_api.task import Task

if TYPE_CHECKING:
    from foveal.batch.dask_executor import DaskExecutor


class Batch[OptionsT: Options, ResolvedT: Options, InputT]:
    """Plans its outputs on creation. Iterate over it in a `with` block to get each record in order.

    Leaving the block writes the tables and the report, also after an interruption.

    Args:
        inputs: Files and directories.
        output: A directory, the file name for a single restored image, or an open
            `OutputDirectory`, which stays open.
        overwrite: Whether to process every input again and replace its outputs.
        on_wait: Called repeatedly while another run holds the output directory.
        on_progress: Receives the completed fraction of the current input.
        model_path: The file of a model that is not a preset, recorded for later corrections.
        executor: Runs the inputs on a Dask cluster.
    """

    def __init__(
        self,
        task: Task[OptionsT, ResolvedT, InputT],
        model: Model,
        options: OptionsT,
        inputs: Sequence[Path],
        output: Path | OutputDirectory,
        overwrite: bool = False,
        *,
        on_wait: Callable[[], None] = lambda: None,
        on_progress: ProgressCallback = lambda fraction: None,
        model_path: Path | None = None,
        executor: DaskExecutor | None = None,
    ) -> None:
        self.reports = Reports()  # set when the `with` block ends
        self._task_name = task.name
        self._directory: OutputDirectory | None = None
        self._plan: Plan
        self._job = job = task.job
        with ExitStack() as resources:
            if (
                isinstance(output, Path)
                and not output.is_dir()
                and (file_options := job.get_single_file_options(output, options))
            ):
                if len(inputs) > 1 or inputs[0].is_dir():
                    raise UsageError(f"output must be a directory for several inputs, got {output}")
                options = file_options
                manifest = resources.enter_context(closing(OutputManifest(None)))
                self._tracker = InputTracker(manifest, inputs)
                self._plan = FilePlan(inputs[0], output, job, options)
            else:
                if isinstance(output, Path):
                    output = resources.enter_context(OutputDirectory(output, on_wait))
                self._directory = output
                manifest = output.manifest
                self._tracker = InputTracker(manifest, inputs)
                self._plan = DirectoryPlan(inputs, manifest, task.name, job, options, overwrite)
            self._resources = resources.pop_all()
        redact_record = self._directory.redact_record if self._directory else lambda record: record
        writer = ResultWriter(task, model, model_path, manifest, redact_record)
        builder = StepBuilder(self._plan, writer, options, overwrite)
        self._records = self._run_steps(builder, writer, on_progress, executor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            self._records.close()  # waits for the writer thread
            if self._directory and (len(self) or self._tracker.has_changes):
                self._tracker.remove_moved_results()
                remove_superseded_results(
                    self._directory.manifest, self._task_name, self._job, self._plan.merged_sources
                )
                self.reports = self._directory.write_reports()

    def __len__(self) -> int:
        return len(self._plan)

    def __iter__(self) -> Iterator[Record]:
        return self._records

    @property
    def summary(self) -> Summary:
        """The task's summary of the whole output directory, once the `with` block has ended."""
        return self.reports.summaries.get(self._task_name, Summary())

    def list_notes(self) -> list[str]:
        """Return messages about skipped files, and about earlier inputs that no longer exist."""
        notes = self._tracker.list_notes()
        if count := self._plan.skipped_count:
            notes.append(f"skipped {count} output(s) of earlier runs: name a file to process it")
        return notes

    def _run_steps(
        self,
        builder: StepBuilder[OptionsT, ResolvedT],
        writer: ResultWriter[ResolvedT, InputT],
        on_progress: ProgressCallback,
        executor: DaskExecutor | None,
    ) -> Generator[Record]:
        steps = (builder.build_step(self._plan[index]) for index in range(len(self)))
        # With fewer inputs than worker threads, distributing windows keeps more of them busy.
        if executor and not (writer.job.HAS_WINDOWS and len(self) <= executor.count_threads()):
            yield from executor.run_steps(steps, writer.commit_result)
        else:
            model = executor.distribute_model(writer.model) if executor else writer.model
            yield from run_locally(steps, writer.job, model, on_progress, writer.commit_result)
