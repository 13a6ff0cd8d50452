from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.datasets.discovery import list_files
from foveal.datasets.splits import (
    Fold,
    is_in_excluded_split,
    list_excluded_directories,
    prepare_splits,
    split_by_group,
)
from foveal.errors import InputError


def split_files(directory, names, fold=None):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return prepare_splits(
        [directory],
        list_files,
        get_path=Path,
        get_subject=lambda path: path.name,
        load_items=list,
        get_group=lambda path: (None, path.name),
        fold=fold,
        requirement="two files",
    )


@given(st.lists(st.tuples(st.booleans(), st.text("abc", max_size=3))))
def test_split_by_group_shares_no_group_and_ignores_order(items):
    training, validation = split_by_group(items, lambda item: item)
    assert sorted(training + validation) == sorted(items)
    assert not set(training) & set(validation)
    assert {stratum for stratum, _ in training} == {stratum for stratum, _ in items}
    assert set(validation) == set(split_by_group(items[::-1], lambda item: item)[1])


@pytest.mark.parametrize("names", [["train/a", "train/b", "other/c"], ["a", "b", "x/Val/c"]])
def test_prepare_splits_drops_excluded_directories(tmp_path, names):
    splits = split_files(tmp_path, names)
    assert sorted(path.name for path in splits.training + splits.validation) == ["a", "b"]
    assert [source["examples"] for source in splits.sources] == [2]


def test_folds_exclude_every_subject_exactly_once(tmp_path):
    names = list("abcdefghijkl")
    excluded = []
    for index in range(3):
        splits = split_files(tmp_path, names, Fold(index, 3))
        excluded += set(names) - {path.name for path in splits.training + splits.validation}
    assert sorted(excluded) == names


def test_prepare_splits_states_its_requirement(tmp_path):
    with pytest.raises(InputError, match="at least two files"):
        split_files(tmp_path, ["a"])


@pytest.mark.parametrize(
    "directory",
    [
        *("testing", "test_images", "holdout", "val2017", "Hold-out", "held_out", "TestSet"),
        *(
            "testdata",
            "testA",
            "imagesTs",
            "DIV2K_valid_HR",
            "site b/Validation Data",
            "images-val",
        ),
        *("training/val", "training/test_images", "2024_TEST/images"),
    ],
)
def test_is_in_excluded_split_recognizes_evaluation_directories(tmp_path, directory):
    assert is_in_excluded_split(tmp_path / directory / "a.png", tmp_path)


@pytest.mark.parametrize(
    "directory",
    [
        *("latest", "contest", "testis", "valve", "Valencia", "interval", "trainval", "imagesTr"),
        *("train_test_split", "training/bsds_test", "train2017", "."),
    ],
)
def test_is_in_excluded_split_accepts_other_directories(tmp_path, directory):
    assert not is_in_excluded_split(tmp_path / directory / "test.png", tmp_path)


def test_list_excluded_directories_returns_only_the_outermost(tmp_path):
    split_files(tmp_path, ["a", "x/b", "x/testing/images/c", "x/testing/masks/c", "val2017/d"])
    assert list_excluded_directories(tmp_path) == [Path("val2017"), Path("x/testing")]
