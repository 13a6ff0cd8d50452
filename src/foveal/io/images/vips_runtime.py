"""Running libvips inside a host program: its operation cache, Ctrl-C and `os.fork`."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pyvips

from foveal.errors import FovealError

_STRIP_SAMPLES = 2**17  # a strip stays in the CPU cache


class _ProcessState:
    lock = threading.Lock()
    active_call_count = 0
    host_cache_size = 0
    thread_pool_pid: int | None = None  # of the process that started libvips's worker threads


_worker = threading.local()


def call_vips[T](function: Callable[[], T]) -> T:
    """Return `function()`, which uses pyvips, with the operation cache disabled meanwhile.

    libvips logs through a cffi callback, which discards a KeyboardInterrupt that is raised inside
    it. Python raises those only in the main thread, so that thread delegates the call.
    """
    cancelled = threading.Event()

    def run_function() -> T:
        _worker.cancelled = cancelled
        with _disable_cache():
            return function()

    if threading.current_thread() is not threading.main_thread():
        return run_function()
    with ThreadPoolExecutor(1, "foveal-vips") as executor:
        try:
            return executor.submit(run_function).result()
        finally:
            cancelled.set()


def fetch_pixels(image: pyvips.Image) -> np.ndarray:
    """Compute an 8- or 16-bit image as H×W×C, inside `call_vips`.

    Unlike `Image.numpy`, this does not use libvips's thread pool, which deadlocks after a fork.
    """
    dtype = {"uchar": np.uint8, "ushort": np.uint16}[image.format]
    pixels = np.empty((image.height, image.width, image.bands), dtype)
    region = pyvips.Region.new(image)
    strip_height = max(_STRIP_SAMPLES // pixels[0].size // 16, 1) * 16
    for top in range(0, len(pixels), strip_height):
        if _worker.cancelled.is_set():
            raise CancelledError
        strip = pixels[top : top + strip_height]
        content = region.fetch(0, top, image.width, len(strip))
        strip[:] = np.frombuffer(content, dtype).reshape(strip.shape)
    return pixels


def claim_thread_pool() -> None:
    """Raise FovealError if encoding would deadlock, because a parent process has encoded."""
    if _ProcessState.thread_pool_pid not in (None, os.getpid()):
        raise FovealError(
            "libvips cannot write images in a process that was forked after it wrote one: "
            'use multiprocessing.get_context("spawn") or "forkserver"'
        )
    _ProcessState.thread_pool_pid = os.getpid()


@contextmanager
def _disable_cache() -> Iterator[None]:
    """The cache would keep decoders, with their buffers and open files, alive."""
    with _ProcessState.lock:
        if not _ProcessState.active_call_count:
            _ProcessState.host_cache_size = pyvips.cache_get_max()
            pyvips.cache_set_max(0)
        _ProcessState.active_call_count += 1
    try:
        yield
    finally:
        with _ProcessState.lock:
            _ProcessState.active_call_count -= 1
            if not _ProcessState.active_call_count:
                pyvips.cache_set_max(0)  # evicts the last operation
                pyvips.cache_set_max(_ProcessState.host_cache_size)
