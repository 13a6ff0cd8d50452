"""Timing methods side by side. They are interleaved, so that a slow period affects them all."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from threading import Event, Thread
from time import perf_counter

_MIN_TOTAL_SECONDS = 5  # a few rounds of a fast method would mostly measure noise


def time_call(function):
    start_time = perf_counter()
    function()
    return perf_counter() - start_time


def time_interleaved(methods, min_rounds):
    """Return the median seconds of each named method, after one warm-up round."""
    for method in methods.values():
        method()
    rounds = []
    while len(rounds) < min_rounds or sum(map(sum, rounds)) < _MIN_TOTAL_SECONDS:
        rounds.append([time_call(method) for method in methods.values()])
    return dict(zip(methods, map(median, zip(*rounds, strict=True)), strict=True))


def format_duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


@contextmanager
def start_python(*arguments, **variables):
    """Yield a process whose `peak_mb` tracks its memory. `rusage` would include the parent's."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has bytecode
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        process.peak_mb = None
        stopped = Event()
        Thread(target=_poll_peak_memory, args=[process, stopped]).start()
        try:
            yield process
        finally:
            stopped.set()
            process.terminate()


def run_python(*arguments, **variables):
    """Return the process's standard output and its peak memory in MB."""
    with start_python(*arguments, **variables) as process:
        stdout, stderr = process.communicate()
    if process.returncode:
        raise RuntimeError(stderr)
    return stdout, process.peak_mb


def _poll_peak_memory(process, stopped):
    with suppress(OSError, TypeError):  # the process has exited, or this is not Linux
        while not stopped.wait(0.02):
            status = Path(f"/proc/{process.pid}/status").read_text()
            process.peak_mb = round(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024)
