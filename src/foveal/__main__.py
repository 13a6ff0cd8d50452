"""The entry point of the command. Only this module may change process-wide settings."""

import gc
import os
import signal
import sys
from typing import Any

from foveal.cli import main
from foveal.runtime.telemetry import OPT_OUT_VARIABLES

_SWITCH_INTERVAL_SECONDS = 0.0002
_GC_THRESHOLD = 50_000


def _suppress_decode_errors() -> None:
    """rasterio's logger prints through both hooks when GDAL quotes bytes that are not UTF-8."""

    def handle_uncaught(error_type: type[BaseException], *details: Any) -> None:
        if error_type is not UnicodeDecodeError:
            sys.__excepthook__(error_type, *details)

    def handle_unraisable(unraisable: Any) -> None:
        if unraisable.exc_type is not UnicodeDecodeError:
            sys.__unraisablehook__(unraisable)

    sys.excepthook = handle_uncaught
    sys.unraisablehook = handle_unraisable


def _configure_process() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    os.environ.update(OPT_OUT_VARIABLES)
    # OpenBLAS's idle threads spin on the cores that the network needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # OpenVINO works without its converter, which takes a third of its import time.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    # By default, the writer thread would hold the GIL for 5 ms after each inference call.
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    gc.set_threshold(_GC_THRESHOLD)  # imports create many objects and no garbage
    if not sys.flags.dev_mode:
        _suppress_decode_errors()


def run_command() -> None:
    _configure_process()
    try:
        main()
    finally:
        # This skips the collection at exit, which PyTorch's extensions would report as a leak.
        if "torch" not in sys.modules:
            gc.freeze()


if __name__ == "__main__":
    run_command()
