from pathlib import Path

import onnx
import pytest
from support import save_image

import foveal
from foveal import errors
from foveal.tasks import TASKS

SHIPPED_MODEL = TASKS["denoise"].models.resolve_path()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("denoise a.png", "Missing option '--output'"),
        ("denoise a.png -o out --strength 1.5", "strength must be"),
        ("denoise a.png -o out --format gif", "Invalid value for '--format'"),
        ("denoise a.png -o out --device tpu", "device must be cpu"),
        ("denoise a.png -o out --threads 0", "Invalid value for '--threads'"),
        ("denoise a.png -o out --preset huge", "preset must be one of"),
        ("denoise a.png -o b.gif", "gif"),
        ("denoise a.png -o b.png --format jpeg", "contradicts the output name b.png"),
        ("denoise . -o b.png", "output must be a directory for several inputs"),
        ("malaria a.png -o b.csv", "output must be a directory"),
        ("train sharpen . -o m.onnx", "'sharpen' is not one of"),
        ("train denoise . -o m.onnx --minutes 0", "--minutes must be greater than 0"),
        ("train denoise . -o m.onnx --config unknown", "unknown"),
    ],
)
def test_usage_error_exits_2_and_writes_nothing(cli, arguments, expected_message):
    save_image("a.png")
    run = cli(*arguments.split())
    assert (run.code, run.out) == (2, "")
    assert expected_message in run.err
    assert [path.name for path in Path().iterdir()] == ["a.png"]


def test_directory_without_images_is_an_error(cli):
    Path("in").mkdir()
    run = cli("denoise", "in", "-o", "out")
    assert (run.code, run.err) == (1, "error: found nothing to read in in\n")


def test_version_option_prints_the_package_version(cli):
    assert cli("--version").out == f"foveal {foveal.__version__}\n"


def test_models_prints_the_cards(cli):
    assert {card["task"] for card in cli("models", "--json").records} == set(TASKS)
    assert "Non-commercial" in cli("models", SHIPPED_MODEL).out


def test_evaluate_preserves_earlier_results(cli):
    for _ in range(2):
        run = cli("evaluate", "denoise", save_image("data/a.png").parent)
    assert "non-local means" in run.out
    assert "foveal-evaluation-2" in run.err


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_invalid_model_is_an_error_without_fallback(cli, write_edited_model, device):
    content = SHIPPED_MODEL.read_bytes()
    offset = len(content) // 2
    Path("empty.onnx").write_bytes(b"")
    Path("truncated.onnx").write_bytes(content[:offset])
    Path("zeroed.onnx").write_bytes(content[:offset] + bytes(8) + content[offset + 8 :])
    plain_model = onnx.load(SHIPPED_MODEL)
    del plain_model.metadata_props[:]
    onnx.save(plain_model, "plain.onnx")
    expected_causes = {
        "missing.onnx": "no such model",
        "empty.onnx": "no card",
        "truncated.onnx": "corrupt",
        "zeroed.onnx": "checksum",
        "plain.onnx": "no card",
        write_edited_model(task="roads"): "for roads, not for denoise",
        write_edited_model(format_version=2): "newer Foveal",
        write_edited_model(tiling=None): "card cannot be read",
    }
    for model, expected_cause in expected_causes.items():
        run = cli("denoise", save_image("a.png"), "-o", "out", "--model", model, "--device", device)
        (line,) = run.err.splitlines()
        assert run.code == 1
        assert str(model) in line
        assert expected_cause in line
        assert not Path("out").exists()
        with pytest.raises(foveal.ModelError, match=expected_cause):
            foveal.denoise("a.png", model=model, device=device)


def test_missing_gpu_is_an_error(cli):
    run = cli("denoise", save_image("a.png"), "-o", "out", "--device", "cuda:99")
    assert run.code == 1
    assert "cuda:99" in run.err


def test_scheduler_without_dask_names_the_extra(cli, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    run = cli("denoise", save_image("a.png"), "-o", "out", "--scheduler", "unknown://127.0.0.1:1")
    assert run.code == 1
    assert "[cluster]" in run.err


def test_load_model_caches_the_model():
    assert TASKS["denoise"].models.load_model() is TASKS["denoise"].models.load_model()


def test_invalid_argument_raises_the_exported_usage_error():
    with pytest.raises(foveal.UsageError, match="threads must be at least 1"):
        foveal.denoise("a.png", threads=0)
