"""Foveal as a library inside another program. Each test needs a new interpreter."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.dicom import write_dicom
from support.samples import fetal_head

INPUTS = Path(__file__).parents[1] / "fixtures" / "release-0.1.0" / "inputs"
CALLS = [
    ("measure_head", INPUTS / "fetal-head/scan.jpg"),
    ("count_cells", INPUTS / "malaria/slide1/field.jpg"),
    ("extract_roads", INPUTS / "roads/village.tif"),
    ("denoise", INPUTS / "denoise/photo.png"),
    ("upscale", INPUTS / "denoise/photo.png"),
]

CONCURRENT_CALLS = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
import foveal

def call_function(call):
    result = getattr(foveal, call[0])(call[1])
    return getattr(result, "status", "ok")

sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(5) as executor:
    print(json.dumps(list(executor.map(call_function, json.loads(sys.argv[1])))))
"""

# The first `to_dtype` imports NumPy. A slow import lets the second thread enter meanwhile.
CONCURRENT_DTYPE_LOOKUPS = """
import builtins, faulthandler, json, time
from concurrent.futures import ThreadPoolExecutor
from foveal.runtime.openvino_graph import ov

def import_slowly(*arguments, import_module=builtins.__import__, **keywords):
    time.sleep(0.02)
    return import_module(*arguments, **keywords)

faulthandler.dump_traceback_later(15, exit=True)
builtins.__import__ = import_slowly
with ThreadPoolExecutor(2) as executor:
    print(json.dumps(list(executor.map(lambda _: ov.Type.f32.to_dtype().name, range(2)))))
"""

LATE_IMPORTS = """
import json, sys
import foveal

(name, path), = json.loads(sys.argv[1])
function = getattr(foveal, name)
modules = set(sys.modules)
function(path)
print(json.dumps([name for name in sys.modules.keys() - modules if name.startswith("scipy")]))
"""

# The libraries are imported first, since some change the process themselves on import.
CHANGED_STATE = """
import csv, gc, json, locale, logging, os, random, signal, sys, threading, warnings
import cv2, numpy, PIL.Image, pydicom, pyproj, pyvips, rasterio, scipy.sparse, scipy.special

def get_state():
    loggers = [logging.root, *map(logging.getLogger, list(logging.root.manager.loggerDict))]
    return {
        "environment": dict(os.environ),
        "working directory": os.getcwd(),
        "warning filters": list(warnings.filters),
        "hooks": [sys.excepthook, sys.unraisablehook, threading.excepthook, warnings.showwarning],
        "interpreter": [sys.getswitchinterval(), sys.getrecursionlimit(), gc.get_threshold()],
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "blocked modules": [name for name, module in sys.modules.items() if module is None],
        "module path": list(sys.path),
        "log levels": {logger.name: logger.level for logger in loggers if logger.level},
        "root handlers": list(logging.root.handlers),
        "random": [random.getstate(), numpy.random.get_state()[1].tolist()],
        "numpy": [numpy.geterr(), numpy.get_printoptions()],
        "locale": locale.setlocale(locale.LC_ALL),
        "csv": csv.field_size_limit(),
        "opencv": cv2.getNumThreads(),
        "pillow": PIL.Image.MAX_IMAGE_PIXELS,
        "pydicom": pydicom.config.settings.reading_validation_mode,
        "pyproj": pyproj.network.is_network_enabled(),
        "libvips": [pyvips.cache_get_max(), pyvips.cache_get_max_mem()],
    }

before = get_state()
import foveal
for name, path in json.loads(sys.argv[1]):
    getattr(foveal, name)(path, threads=1)
after = get_state()
print(json.dumps([key for key in before if before[key] != after[key]]))
"""


def run_script(script, calls):
    command = [sys.executable, "-c", script, json.dumps(calls, default=str)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("call_count", [2, 5])
def test_first_calls_from_several_threads_succeed(call_count):
    assert run_script(CONCURRENT_CALLS, CALLS[:call_count]) == ["ok"] * call_count


def test_openvino_initializes_numpy_support_without_deadlock():
    assert run_script(CONCURRENT_DTYPE_LOOKUPS, []) == ["float32"] * 2


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_calls_import_no_part_of_scipy(call):
    """SciPy has import cycles, so importing it outside the package's lock can deadlock."""
    assert run_script(LATE_IMPORTS, [call]) == []


def test_library_changes_no_process_wide_state(tmp_path, monkeypatch):
    for name in ("OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.delenv(name, raising=False)
    dicom_call = "measure_head", write_dicom(tmp_path / "IM0001", fetal_head.get_scan())
    assert run_script(CHANGED_STATE, [*CALLS, dicom_call]) == []
