"""Compiled graphs are cached between processes, and the cache never changes a result."""

import numpy as np
import pytest

from foveal.runtime import graph_cache, openvino_graph
from foveal.runtime.model import ModelFile
from foveal.runtime.openvino_engine import OpenVinoEngine
from foveal.tasks import TASKS


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run_new_engine(task_name="denoise", size=64, reduced_precision=True):
    file = ModelFile.from_path(TASKS[task_name].models.resolve_path())
    if file.card.tiling.mode == "whole":
        size = file.card.tiling.max_size
    shape = (1, size, size, file.card.preprocessing["channels"])
    pixels = np.random.default_rng(0).random(shape, np.float32)
    return OpenVinoEngine(file, 1, reduced_precision)(pixels)[0]


@pytest.mark.parametrize("task_name", TASKS)
def test_cached_graph_gives_the_same_output_without_compiling(
    task_name, cache_directory, monkeypatch
):
    expected = run_new_engine(task_name, 256)
    monkeypatch.setattr(openvino_graph, "build_graph", None)
    np.testing.assert_array_equal(run_new_engine(task_name, 256), expected)


def test_each_precision_and_large_size_has_one_entry(cache_directory):
    for arguments in ({}, {"size": 96}, {"size": 512}, {"reduced_precision": False}):
        run_new_engine(**arguments)
    assert len(list(cache_directory.iterdir())) == 3


def test_corrupt_unwritable_or_disabled_cache_gives_the_same_output(cache_directory, monkeypatch):
    expected = run_new_engine()
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9999])
    for directory in (cache_directory, entry / "below a file", ""):
        monkeypatch.setenv("FOVEAL_CACHE", str(directory))
        np.testing.assert_array_equal(run_new_engine(), expected)


def test_eviction_enforces_the_size_limit_and_keeps_other_files(cache_directory, monkeypatch):
    monkeypatch.setattr(graph_cache, "_MAX_CACHE_BYTES", 3500)
    cache_directory.mkdir()
    (cache_directory / "unrelated").write_bytes(bytes(9999))
    for key in "abcdef":
        graph_cache.store_graph(key, bytes(1000))
    assert sum(bool(graph_cache.load_graph(key)) for key in "abcdef") == 3
    assert (cache_directory / "unrelated").exists()
