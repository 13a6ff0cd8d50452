"""Data echoing (Choi et al. 2019): train on recent batches while the next one is not ready."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from foveal.training.module import Batch

_HISTORY_LENGTH = 128


def echo_batches(
    batches: Iterator[Batch], move_to_device: Callable[[Batch], Batch], max_reuse: int
) -> Iterator[Batch]:
    """Yield each of the endless `batches`, then up to `max_reuse` - 1 recent ones while waiting."""
    history: deque[Batch] = deque(maxlen=_HISTORY_LENGTH)
    rng = random.Random(0)
    with ThreadPoolExecutor(1) as executor:
        pending = executor.submit(next, batches)
        while True:
            batch = pending.result()
            pending = executor.submit(next, batches)
            history.append(move_to_device(batch))
            yield history[-1]
            for _ in range(max_reuse - 1):
                if pending.done():
                    break
                yield rng.choice(history)
