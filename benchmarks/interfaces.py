"""One file through the command, the Python function and the web UI, each in its own process."""

import json
import re
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory

import httpx
from timing import format_duration, run_python, start_python, time_call, time_interleaved

from foveal.tasks import TASKS

_FUNCTION_SCRIPT = """
import json, sys, time
function_name, path, threads, rounds = sys.argv[1:]
durations = []
for _ in range(1 + int(rounds)):
    start_time = time.perf_counter()
    import foveal
    getattr(foveal, function_name)(path, threads=int(threads))
    durations.append(time.perf_counter() - start_time)
print(json.dumps(durations))
"""
_NON_LOCAL_MEANS_SCRIPT = (
    "import sys, cv2; cv2.setNumThreads(int(sys.argv[3])); "
    "cv2.imwrite(sys.argv[2], cv2.fastNlMeansDenoisingColored(cv2.imread(sys.argv[1])))"
)


def time_interfaces(task, function_name, path, threads, rounds):
    """Yield a row for each interface. The first command finds an empty graph cache."""
    with TemporaryDirectory() as cache:
        measurements = {
            "command": _time_command(task, path, threads, rounds, cache),
            "Python": _time_function(function_name, path, threads, rounds, cache),
            "web UI": _time_web_ui(task, path, threads, rounds, cache),
        }
    for interface, ((first, *later), peak_mb) in measurements.items():
        times = {"first": format_duration(first), "later": format_duration(median(later))}
        yield {"interface": interface, **times, "memory, MB": peak_mb}


def time_processes(photograph, threads, rounds):
    """Yield a row for `--help` and for each denoising preset, beside a minimal script."""
    output = photograph.with_stem("denoised")
    denoise = ["-m", "foveal", "denoise", photograph, "-o", output, "--overwrite"]
    commands = {
        "import numpy, cv2": ["-c", "import numpy, cv2"],
        "foveal --help": ["-m", "foveal", "-h"],
        "non-local means": ["-c", _NON_LOCAL_MEANS_SCRIPT, photograph, output, threads],
        **{
            f"foveal denoise --preset {preset}": [
                *denoise,
                "--threads",
                threads,
                "--preset",
                preset,
            ]
            for preset in TASKS["denoise"].models.list_presets()
            if preset != "paper"
        },
    }
    methods = {label: partial(run_python, *arguments) for label, arguments in commands.items()}
    for label, seconds in time_interleaved(methods, rounds).items():
        yield {"process": label, "time": format_duration(seconds)}


def _time_command(task, path, threads, rounds, cache):
    options = ["-o", path.with_name("outputs"), "--overwrite", "--threads", threads]
    peaks = []

    def run_command():
        peaks.append(run_python("-m", "foveal", task.name, path, *options, FOVEAL_CACHE=cache)[1])

    return [time_call(run_command) for _ in range(1 + rounds)], peaks[-1]


def _time_function(function_name, path, threads, rounds, cache):
    arguments = function_name, path, threads, rounds
    stdout, peak_mb = run_python("-c", _FUNCTION_SCRIPT, *arguments, FOVEAL_CACHE=cache)
    return json.loads(stdout), peak_mb


def _time_web_ui(task, path, threads, rounds, cache):
    """Time the web UI's requests, from the upload to the last image that it displays."""
    command = ["-m", "foveal", "serve", "--port", 0, "--threads", threads]
    with start_python(*command, FOVEAL_CACHE=cache, XDG_DATA_HOME=cache) as server:
        base_url = re.search(r"http://[\d.:]+", server.stderr.readline())[0]
        with httpx.Client(base_url=base_url, timeout=None, trust_env=False) as client:
            client.get("/api/tasks").raise_for_status()

            def display_result():
                url = f"/api/tasks/{task.name}?name={path.name}"
                record = client.post(url, content=path.read_bytes()).raise_for_status().json()
                view = client.get(f"{record['url']}/view").raise_for_status().json()
                for image_url in view["pictures"].values():
                    client.get(image_url).raise_for_status()

            return [time_call(display_result) for _ in range(1 + rounds)], server.peak_mb
