"""The package as users get it: from a wheel, without PyTorch, and silent."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import save_image

# Blocks every use of the network before it starts, and records what OpenVINO would have sent.
NETWORK_MONITOR = """
import sys
from openvino_telemetry.utils.sender import TelemetrySender
TelemetrySender.send = lambda *_: print("REPORTED")

def block_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        print("CONNECTED")
        raise OSError("no network")

sys.addaudithook(block_network)
"""
WITHOUT_TRAIN_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "onnxscript", "onnxruntime", "pywt", "timm"]))
import foveal.cli
assert "installed" in foveal.__file__
foveal.cli.main()
"""


def run_python(*arguments, cwd=None, **variables):
    opt_out_names = (
        "CI",
        "TF_BUILD",
        "JENKINS_URL",
        "OPENVINO_TELEMETRY_OPTOUT",
        "ORT_DISABLE_TELEMETRY",
    )
    environment = {name: value for name, value in os.environ.items() if name not in opt_out_names}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_telemetry_is_off_outside_ci(tmp_path):
    homes = [tmp_path / "default", tmp_path / "control"]
    for home in homes:
        home.mkdir()
    script = f"import foveal; foveal.denoise({str(save_image(tmp_path / 'a.png'))!r})"
    default = run_python("-c", NETWORK_MONITOR + script, HOME=homes[0], LOCALAPPDATA=homes[0])
    assert (default.returncode, default.stdout, list(homes[0].iterdir())) == (0, "", [])
    control = run_python(
        "-c", NETWORK_MONITOR + "import openvino", HOME=homes[1], LOCALAPPDATA=homes[1]
    )
    assert "REPORTED" in control.stdout, "the monitor would not notice a report"


def test_help_imports_nothing_heavy():
    run = run_python("-X", "importtime", "-m", "foveal", "--help")
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "denoise" in run.stdout
    assert not imported & {"numpy", "cv2", "openvino", "torch"}


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    built = run_python("-m", "build", "--no-isolation", "-o", directory, Path(__file__).parents[1])
    assert built.returncode == 0, built.stderr
    (wheel,) = directory.glob("*.whl")
    target = directory / "installed"
    assert (
        run_python(
            "-m", "pip", "install", "--no-deps", "--no-index", "-t", target, wheel
        ).returncode
        == 0
    )
    return target


@pytest.mark.slow
def test_wheel_works_without_pytorch(install_directory, tmp_path):
    def run_foveal(*arguments):
        return run_python(
            "-c", WITHOUT_TRAIN_EXTRA, *arguments, cwd=tmp_path, PYTHONPATH=install_directory
        )

    save_image(tmp_path / "in" / "a.png")
    for command in (
        "denoise in -o out",
        "evaluate denoise in",
        "fetal-head in -o heads",
        "upscale in -o large",
        "malaria in -o cells",
        "roads in -o roads --geopackage --graphml",
        "models",
        "demo",
    ):
        run = run_foveal(*command.split())
        assert run.returncode == 0, run.stderr
    for command in ("train denoise in -o m.onnx", "denoise in -o gpu --device cuda"):
        run = run_foveal(*command.split())
        assert run.returncode == 1
        assert 'pip install ".[train]"' in run.stderr
    assert (install_directory / "foveal/tasks/denoise/training/recipes/default.toml").exists()
