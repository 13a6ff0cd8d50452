from itertools import count, islice
from threading import Event

import pytest

from foveal.training.echoing import echo_batches


def test_echo_batches_without_reuse_yields_each_batch_once():
    assert list(islice(echo_batches(count(), str, 1), 4)) == ["0", "1", "2", "3"]


def test_echo_batches_reuses_up_to_the_limit_while_the_loader_lags():
    is_loader_ready = Event()

    def iter_batches():
        yield 0
        is_loader_ready.wait(60)
        yield from count(1)

    batches = echo_batches(iter_batches(), str, 3)
    assert list(islice(batches, 3)) == ["0", "0", "0"]
    is_loader_ready.set()
    assert next(batches) == "1"


def test_echo_batches_propagates_loader_errors():
    with pytest.raises(ZeroDivisionError):
        list(echo_batches((1 / divisor for divisor in (1, 0)), str, 2))
