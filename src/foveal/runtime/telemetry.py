"""Opting out of the telemetry that libraries send when they are imported."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

OPT_OUT_VARIABLES = {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@contextmanager
def disable_telemetry() -> Iterator[None]:
    """Opt out for the imports in the block, and then restore the host program's environment."""
    previous_values = {name: os.environ.get(name) for name in OPT_OUT_VARIABLES}
    os.environ.update(OPT_OUT_VARIABLES)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
