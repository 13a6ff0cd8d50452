from pathlib import Path
from types import SimpleNamespace

import pytest

from foveal.datasets.provenance import describe_sources, get_public_source
from foveal.evaluation.runner import EvaluationRun


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    return [directory / name for name in contents]


def select_examples(directory, paths, sources, model_count=1):
    """Return the names of the scored files, and the warnings."""
    warnings = []
    models = [SimpleNamespace(card=SimpleNamespace(data=sources))] * model_count
    run = EvaluationRun(directory, models, on_warning=warnings.append)
    return [path.name for path, _ in run.iter_examples(paths, Path, str)], " ".join(warnings)


def test_renamed_copy_of_a_training_example_is_not_scored(tmp_path):
    sources = describe_sources(write_files(tmp_path, {"train/a": "1", "train/b": "2"}))
    paths = write_files(tmp_path, {"val/copy": "2", "val/new": "3"})
    names, warnings = select_examples(tmp_path, paths, sources)
    assert names == ["new"]
    assert "1 of 2 examples trained this model" in warnings


def test_training_examples_alone_are_scored_with_a_warning(tmp_path):
    paths = write_files(tmp_path, {"a": "1", "b": "2"})
    names, warnings = select_examples(tmp_path, paths, describe_sources(paths))
    assert names == ["a", "b"]
    assert "all 2 examples trained this model" in warnings


def test_cross_validation_scores_every_example_without_a_warning(tmp_path):
    paths = write_files(tmp_path, {"a": "1", "b": "2"})
    assert select_examples(tmp_path, paths, describe_sources(paths[:1]), 2) == (["a", "b"], "")


@pytest.mark.parametrize(
    ("directory", "is_warned"),
    [("hc18/train", True), ("hc18", True), ("hc18/val", False), ("psfhs/train", False)],
)
def test_card_without_digests_warns_by_dataset_name(tmp_path, directory, is_warned):
    paths = write_files(tmp_path / directory, {"a": "1"})
    names, warnings = select_examples(tmp_path / directory, paths, [get_public_source("HC18")])
    assert names == ["a"]
    assert ("trained on HC18" in warnings) == is_warned
