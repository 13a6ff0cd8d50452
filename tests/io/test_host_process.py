"""Reading and writing files inside another program."""

import logging
import os
import signal
import subprocess
import sys
import threading

import pytest
from support import get_photo, save_image
from support.dicom import write_dicom

from foveal.io.images.read_write import read_image

FORK_SCRIPT = """
import os, signal, sys
from pathlib import Path
from foveal.errors import FovealError
from foveal.io.images.read_write import load_image, write_image

images = [load_image(name) for name in sys.argv[1:]]
write_image(images[0], Path("parent.png"), images[0].format)
if not os.fork():
    signal.alarm(60)
    for name, image in zip(sys.argv[1:], images):
        print((load_image(name).to_array() == image.to_array()).all(), flush=True)
    try:
        write_image(images[0], Path("child.png"), images[0].format)
    except FovealError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
STATE_SCRIPT = """
import logging, sys, warnings
from pathlib import Path
import cv2, imagecodecs, numpy, PIL.Image, pydicom.pixels, pyvips, tifffile

def get_state():
    loggers = map(logging.getLogger, ["pyvips", "tifffile", "pydicom"])
    decoder = pydicom.pixels.get_decoder(pydicom.uid.JPEGLSLossless)
    settings = [(logger.level, logger.handlers[:]) for logger in loggers]
    return warnings.filters[:], settings, pyvips.cache_get_max(), decoder.available_plugins

before = get_state()
from foveal.io.medical.reader import read_scan
for name in sys.argv[1:]:
    read_scan(Path(name))
assert get_state() == before
assert pyvips.cache_get_size() == 0
"""


def run_script(script, directory):
    command = [sys.executable, "-c", script, *sorted(path.name for path in directory.iterdir())]
    run = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    return run.stdout.splitlines()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_load_image_works_after_fork(tmp_path):
    for suffix in ("avif", "jpg", "png", "tif", "webp"):
        save_image(tmp_path / f"a.{suffix}", get_photo(300, 300))
    *results, write_error = run_script(FORK_SCRIPT, tmp_path)
    assert results == ["True"] * 5
    assert '"spawn"' in write_error


def test_read_scan_changes_no_process_state(tmp_path):
    save_image(tmp_path / "a.png")
    save_image(tmp_path / "a.tif")
    write_dicom(tmp_path / "a.dcm", get_photo()[..., 0].copy())
    assert run_script(STATE_SCRIPT, tmp_path) == []


@pytest.mark.skipif(os.name != "posix", reason="needs pthread_kill")
def test_read_image_propagates_interrupt_during_libvips_callback(tmp_path):
    path = save_image(tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes().replace(b"\xff\xda", b"stray\xff\xda"))  # libvips warns

    def interrupt_main_thread(record):
        logger.removeFilter(interrupt_main_thread)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    logger = logging.getLogger("pyvips")
    logger.addFilter(interrupt_main_thread)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            read_image(path)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        logger.removeFilter(interrupt_main_thread)
