"""Running a batch in this process.

While the network runs, one thread reads the next input and another writes the previous result.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from foveal.batch import stages
from foveal.batch.fingerprint import FileFingerprint
from foveal.batch.record import Record
from foveal.batch.stages import CommitCallback, StagedResult, Step, WorkItem
from foveal.runtime.model import Model
from foveal.task_api.job import Job, Outcome, ProgressCallback
from foveal.task_api.options import Options

type _PendingRead[InputT] = Future[tuple[InputT, FileFingerprint]]


def run_locally[ResolvedT: Options, InputT](
    steps: Iterator[Step[ResolvedT]],
    job: Job[Any, ResolvedT, InputT],
    model: Model,
    on_progress: ProgressCallback,
    commit_result: CommitCallback[ResolvedT],
) -> Iterator[Record]:
    """Yield the records in order. At most one input is queued on either side of the network."""
    pending_writes: deque[Future[Record]] = deque()

    def start_next_read() -> tuple[Step[ResolvedT] | None, _PendingRead[InputT] | None]:
        if isinstance(step := next(steps, None), WorkItem):
            return step, reader.submit(stages.read_input, job, step)
        return step, None

    def write_result(
        item: WorkItem[ResolvedT], outcome: Outcome, fingerprint: FileFingerprint
    ) -> Record:
        try:
            staged = stages.stage_outputs(item, outcome, fingerprint)
        except Exception as error:
            staged = StagedResult.from_error(error)
        return commit_result(item, staged)

    def process_item(
        item: WorkItem[ResolvedT], pending_read: _PendingRead[InputT]
    ) -> Future[Record]:
        try:
            loaded, fingerprint = pending_read.result()
            outcome = job.process_input(loaded, model, item.options, on_progress)
        except Exception as error:
            return writer.submit(commit_result, item, StagedResult.from_error(error))
        return writer.submit(write_result, item, outcome, fingerprint)

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        step, pending_read = start_next_read()
        while step is not None:
            if isinstance(step, WorkItem):
                assert pending_read is not None
                wait([pending_read])
                upcoming = start_next_read()
                pending_writes.append(process_item(step, pending_read))
                step, pending_read = upcoming
            else:
                while pending_writes:
                    yield pending_writes.popleft().result()
                yield step()
                step, pending_read = start_next_read()
            while pending_writes and (len(pending_writes) > 1 or pending_writes[0].done()):
                yield pending_writes.popleft().result()
        while pending_writes:
            yield pending_writes.popleft().result()
