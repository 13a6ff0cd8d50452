"""Running a batch on Dask workers. This module needs the `cluster` extra.

Workers write only temporary files. This process renames them and updates the manifest, so a task
that Dask repeats after a worker's death still counts once.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker

from foveal.batch import stages
from foveal.batch.record import Record
from foveal.batch.stages import CommitCallback, StagedResult, Step, WorkItem
from foveal.errors import FovealError, UsageError
from foveal.runtime.model import Model
from foveal.task_api.options import Options
from foveal.tasks import TASKS

_PENDING_TASKS_PER_THREAD = 4
_CONNECT_TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class ModelReference:
    """The arguments with which a worker loads the same model."""

    task_name: str
    path: Path | None
    preset: str | None
    device: str
    threads: int | None
    sha256: str

    def load_model(self) -> Model:
        loader = TASKS[self.task_name].models
        model = loader.load_model(self.path, self.device, self.threads, self.preset)
        if model.identity["hash"] != self.sha256:
            raise FovealError(
                "a worker has a different model: install the same Foveal on every machine"
            )
        return model


class SchedulerLostError(FovealError):
    """The connection to the scheduler closed during a run."""


class DaskExecutor:
    """`on_wait` is called if the scheduler has no worker yet."""

    def __init__(self, address: str, model: ModelReference, on_wait: Callable[[], None]) -> None:
        self._address = address
        self._model = model
        try:
            self._client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except ValueError as error:
            raise UsageError(
                f"scheduler must be an address such as tcp://HOST:8786, got {address!r}"
            ) from error
        except OSError as error:
            raise FovealError(f"no Dask scheduler responds at {address}") from error
        if not self.count_threads():
            on_wait()
            self._client.wait_for_workers(1)

    def close(self) -> None:
        self._client.close()

    def count_threads(self) -> int:
        return sum(self._client.nthreads().values())

    def run_steps[ResolvedT: Options](
        self, steps: Iterator[Step[ResolvedT]], commit_result: CommitCallback[ResolvedT]
    ) -> Iterator[Record]:
        """Yield the records in order. Each worker processes whole inputs."""

        def submit_step(step: Step[ResolvedT]) -> Future | None:
            if not isinstance(step, WorkItem):
                return None
            return self._submit_task(_process_item, _with_absolute_paths(step))

        for step, future in self._iter_submitted(steps, submit_step):
            if not isinstance(step, WorkItem):
                yield step()
                continue
            try:
                staged = self._get_result(future)
            except SchedulerLostError:
                raise
            except Exception as error:
                stages.discard_outputs(step)
                staged = StagedResult.from_error(error)
            yield commit_result(step, staged)

    def distribute_model(self, model: Model) -> Model:
        """Return `model` with a `map_windows` that runs on the workers."""
        return _DistributedModel(model.card, model.identity, model.engine, executor=self)

    def map_windows[WindowT, ResultT](
        self, function: Callable[[Model, WindowT], ResultT], windows: Iterable[WindowT]
    ) -> Iterator[ResultT]:
        submitted = self._iter_submitted(windows, partial(self._submit_task, function))
        return (self._get_result(future) for _, future in submitted)

    def _submit_task[T](self, function: Callable[[Model, T], object], argument: T) -> Future:
        task = partial(_call_with_model, self._model, function, argument)
        return self._client.submit(task, pure=False)

    def _iter_submitted[T](
        self, arguments: Iterable[T], submit: Callable[[T], Future | None]
    ) -> Iterator[tuple[T, Future | None]]:
        """Yield each argument with its future, keeping a bounded number of later ones pending."""
        pending: deque[tuple[T, Future | None]] = deque()
        thread_count = self.count_threads()
        for argument in arguments:
            pending.append((argument, future := submit(argument)))
            if len(pending) >= _PENDING_TASKS_PER_THREAD * max(thread_count, 1):
                yield pending.popleft()
                if future:
                    thread_count = self.count_threads()  # workers may join or leave
        while pending:
            yield pending.popleft()

    def _get_result(self, future: Future) -> Any:
        try:
            return future.result()
        except KilledWorker as error:
            raise FovealError(
                "every worker that processed this input died, possibly out of memory"
            ) from error
        except CancelledError as error:
            raise SchedulerLostError(
                f"lost the scheduler at {self._address}: a rerun processes the remaining inputs"
            ) from error


@dataclass(frozen=True, kw_only=True)
class _DistributedModel(Model):
    executor: DaskExecutor

    def map_windows[WindowT, ResultT](
        self, function: Callable[[Model, WindowT], ResultT], windows: Iterable[WindowT]
    ) -> Iterator[ResultT]:
        return self.executor.map_windows(function, windows)


def _call_with_model[T, ResultT](
    reference: ModelReference, function: Callable[[Model, T], ResultT], argument: T
) -> ResultT:
    return function(reference.load_model(), argument)


def _process_item(model: Model, item: WorkItem[Any]) -> StagedResult:
    job = TASKS[model.card.task].job
    try:
        loaded, fingerprint = stages.read_input(job, item)
        outcome = job.process_input(loaded, model, item.options, lambda fraction: None)
        return stages.stage_outputs(item, outcome, fingerprint)
    except Exception as error:
        return StagedResult.from_error(error)


def _with_absolute_paths[ResolvedT: Options](item: WorkItem[ResolvedT]) -> WorkItem[ResolvedT]:
    """Workers have their own working directories."""
    output_paths = {name: path.absolute() for name, path in item.output_paths.items()}
    return replace(item, source=item.source.absolute(), output_paths=output_paths)
