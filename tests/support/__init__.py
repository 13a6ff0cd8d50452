import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from signal import SIGINT, default_int_handler
from signal import signal as handle_signal

import numpy as np
from PIL import Image
from skimage import data

FOVEAL = [sys.executable, "-m", "foveal"]


@cache
def _load_astronaut():
    return data.astronaut()


def get_photo(height=96, width=128):
    return _load_astronaut()[40 : 40 + height, 130 : 130 + width].copy()


def add_noise(clean, sigma=20, seed=0):
    noise = np.random.default_rng(seed).normal(0, sigma, clean.shape)
    return (clean + noise).round().clip(0, 255).astype(np.uint8)


def compute_psnr(image, reference, white=255):
    error = np.mean((np.asarray(image, float) - np.asarray(reference, float)) ** 2)
    return 10 * np.log10(white**2 / max(error, 1e-12 * white**2))


def save_image(path, pixels=None, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(add_noise(get_photo(32, 40)) if pixels is None else pixels).save(
        path, **options
    )
    return path


def load_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def list_output_files(directory):
    """Return the relative paths of all files except the manifest and the report."""
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    names = (path.relative_to(directory).as_posix() for path in paths)
    return sorted(name for name in names if not name.startswith((".foveal.sqlite", "report.html")))


def interrupt_when(condition, signal, *arguments):
    """Start the command, signal it once `condition()` is true, and return its code and stderr."""
    # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
    inherited = handle_signal(SIGINT, default_int_handler)
    with subprocess.Popen([*FOVEAL, *arguments], stderr=subprocess.PIPE, text=True) as process:
        handle_signal(SIGINT, inherited)
        try:
            deadline = time.monotonic() + 120
            while not condition():
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.005)
            process.send_signal(signal)
            _, err = process.communicate(timeout=60)
        finally:
            process.kill()
    return process.returncode, err
