"""Times every task beside its peers, and through every interface. Run it on an idle machine.

    python benchmarks/speed.py [--task NAME] [--part NAME] [--threads 2] [--rounds 3]

Set ONEDNN_MAX_CPU_ISA=AVX2 to time a processor without AVX-512 and bfloat16. The tables are
printed, and written to the output directory.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import engines
import interfaces
from timing import format_duration
from workloads import WORKLOADS

from foveal.cli.terminal import print_table
from foveal.io.tables import write_table
from foveal.tasks import TASKS


def benchmark_peers(task, workload, directory, threads, rounds):
    for size in workload.peer_sizes:
        path = workload.write_input(directory, size, suffix=".tif")  # uncompressed
        seconds = engines.compare_with_peers(task, path, threads, rounds)
        for method, duration in seconds.items():
            yield {
                "pixels": _format_size(size),
                "method": method,
                "time": format_duration(duration),
                "relative to default": round(duration / seconds["default"], 2),
            }


def benchmark_directory(task, workload, directory, threads, rounds):
    size = workload.peer_sizes[-1]
    for index in range(workload.file_count):
        workload.write_input(directory / "inputs", size, index)
    row = engines.time_directory_run(task, directory / "inputs", threads, rounds)
    yield {"files": _format_size(size) + workload.suffix, **row}


def benchmark_interfaces(task, workload, directory, threads, rounds):
    for size, round_count in zip(workload.sizes, (rounds, rounds, 1), strict=True):
        path = workload.write_input(directory, size)
        rows = interfaces.time_interfaces(task, workload.function_name, path, threads, round_count)
        yield from ({"pixels": _format_size(size), **row} for row in rows)


def benchmark_growth(task, workload, directory, threads, rounds):
    paths = [workload.write_input(directory, size) for size in workload.sizes[1:]]
    yield {"ten times the pixels": f"{engines.measure_growth(task, *paths, threads, rounds):.1f}×"}


def benchmark_processes(task, workload, directory, threads, rounds):
    if task.name == "denoise":
        photograph = workload.write_input(directory, workload.sizes[1])
        yield from interfaces.time_processes(photograph, threads, rounds)


def _format_size(size):
    return "{}×{}".format(*size)


PARTS = {
    "peers": benchmark_peers,
    "directories": benchmark_directory,
    "interfaces": benchmark_interfaces,
    "growth": benchmark_growth,
    "processes": benchmark_processes,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, action="append")
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("-o", "--output", type=Path, default=Path("runs/speed"))
    arguments = parser.parse_args()
    cv2.setNumThreads(arguments.threads)
    arguments.output.mkdir(parents=True, exist_ok=True)
    for part in arguments.part or PARTS:
        rows = []
        for name in arguments.task or TASKS:
            with TemporaryDirectory() as scratch:
                settings = Path(scratch), arguments.threads, arguments.rounds
                task_rows = PARTS[part](TASKS[name], WORKLOADS[name], *settings)
                rows += [{"task": name, **row} for row in task_rows]
        if rows:
            print_table(rows)
            write_table(arguments.output / f"{part}.csv", rows[0], rows)
