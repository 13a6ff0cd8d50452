"""Replays the training step as a CUDA graph, since kernel launches dominate for small networks."""

import warnings
from collections import Counter, deque
from collections.abc import Callable, Hashable

import torch

from foveal.training.module import Batch

_EAGER_STEP_COUNT = 3  # per batch signature, to initialize libraries and optimizer state
_MAX_GRAPH_COUNT = 8
_MAX_QUEUED_STEPS = 4


class GraphedStep:
    """Calls `run_step`, with one graph for each distinct set of batch keys and shapes.

    A step that synchronizes with the host cannot be captured, and stays eager.
    """

    def __init__(self, run_step: Callable[[Batch], None]) -> None:
        self._run_step = run_step
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Batch]] = {}
        self._step_counts: Counter[Hashable] = Counter()
        self._is_capturable = True
        self._stream = torch.cuda.Stream()
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._queued_steps: deque[torch.cuda.Event] = deque()

    def __call__(self, batch: Batch) -> None:
        signature = tuple((name, tensor.shape, tensor.dtype) for name, tensor in batch.items())
        if signature in self._graphs:
            self._replay_graph(signature, batch)
        elif not self._is_capturable or len(self._graphs) == _MAX_GRAPH_COUNT:
            self._run_step(batch)
        elif self._step_counts[signature] < _EAGER_STEP_COUNT:
            self._step_counts[signature] += 1
            synchronized = self._run_warmup_step(batch)
            # A first step may synchronize only to fill a cache.
            self._is_capturable = not synchronized or self._step_counts[signature] == 1
        else:
            self._capture_graph(signature, batch)
            self._replay_graph(signature, batch)
        self._limit_queue()

    def _run_warmup_step(self, batch: Batch) -> bool:
        """Run a step on the capture stream, and return whether it synchronized with the host."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                with torch.cuda.stream(self._stream):
                    self._run_step(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(self._stream)
        return any("called a synchronizing" in str(warning.message) for warning in caught)

    def _capture_graph(self, signature: Hashable, batch: Batch) -> None:
        graph = torch.cuda.CUDAGraph()
        inputs = {name: tensor.clone() for name, tensor in batch.items()}
        # The data loader's thread pins memory during the capture, which "thread_local" permits.
        with torch.cuda.graph(graph, self._memory_pool, self._stream, "thread_local"):
            self._run_step(inputs)
        self._graphs[signature] = graph, inputs

    def _replay_graph(self, signature: Hashable, batch: Batch) -> None:
        graph, inputs = self._graphs[signature]
        for name, tensor in batch.items():
            inputs[name].copy_(tensor)
        graph.replay()

    def _limit_queue(self) -> None:
        """Keep the host's clock close to the device's work. A blocking event does not spin."""
        self._queued_steps.append(event := torch.cuda.Event(blocking=True))
        event.record()
        if len(self._queued_steps) > _MAX_QUEUED_STEPS:
            self._queued_steps.popleft().synchronize()
