"""Which examples may train, which validate, and which fold a subject belongs to.

Every choice depends on names alone, so it is the same after the data moves.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from foveal.datasets.discovery import list_files
from foveal.datasets.provenance import describe_sources
from foveal.errors import InputError

_VALIDATION_FRACTION = 0.15
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # also divides camel case
_GENERIC_WORD = r"set|data|dataset|split|images?|imgs?|masks?|labels?|annotations?|scans?"
_EVALUATION_WORD = re.compile(
    r"(val|valid|validate|validation|eval|evaluation|tests?|testing|h[eo]ldout|unseen)"
    rf"({_GENERIC_WORD})?"
)
_TRAINING_WORD = re.compile(rf"train(ing|val)?({_GENERIC_WORD})?")

type Group = tuple[Hashable, str]  # a stratum such as the dataset, and a name such as the subject


@dataclass(frozen=True)
class Fold:
    """One of `count` disjoint sets of subjects."""

    index: int
    count: int

    def __contains__(self, subject: str) -> bool:
        return get_fold_index(subject, self.count) == self.index


@dataclass(frozen=True)
class Splits[ItemT]:
    training: list[ItemT]
    validation: list[ItemT]
    sources: list[dict[str, Any]]  # the card's `data` entries


def prepare_splits[ExampleT, ItemT](
    directories: Iterable[Path],
    find_examples: Callable[[Path], Iterable[ExampleT]],
    *,
    get_path: Callable[[ExampleT], Path],
    get_subject: Callable[[ExampleT], str],
    load_items: Callable[[list[ExampleT]], Sequence[ItemT]],
    get_group: Callable[[ItemT], Group],
    fold: Fold | None,
    requirement: str,
    max_groups: int = 12,
) -> Splits[ItemT]:
    """Find the examples that may train, and divide them into training and validation items.

    Examples in directories such as `val`, and the subjects of `fold`, are dropped. `load_items`
    converts the rest to the items that are split, such as tiles; pass `list` to split the examples
    themselves. `requirement`, such as "two images", completes the error for too little data.
    """
    examples = [
        example
        for directory in directories
        for example in find_examples(directory)
        if not is_in_excluded_split(get_path(example), directory)
        and not (fold and get_subject(example) in fold)
    ]
    training, validation = split_by_group(load_items(examples), get_group, max_groups)
    if not validation:
        raise InputError(f"training needs at least {requirement}, outside val and test directories")
    return Splits(training, validation, describe_sources(map(get_path, examples)))


def split_by_group[ItemT](
    items: Sequence[ItemT], get_group: Callable[[ItemT], Group], max_groups: int = 12
) -> tuple[list[ItemT], list[ItemT]]:
    """Return the training and the validation items, without dividing any group.

    Each stratum with at least two groups contributes up to `max_groups` to validation.
    """
    groups = list(map(get_group, items))
    sizes_by_stratum: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for stratum, name in groups:
        sizes_by_stratum[stratum][name] += 1
    validation_groups = set()
    for stratum, sizes in sizes_by_stratum.items():
        count = min(max(round(len(sizes) * _VALIDATION_FRACTION), 1), max_groups, len(sizes) - 1)
        # A very large group would remove much training data, and dominate the scores.
        size_limit = 2 * sizes.total() / len(sizes)
        ranked = sorted((size > size_limit, _hash_name(name), name) for name, size in sizes.items())
        validation_groups |= {(stratum, name) for _, _, name in ranked[:count]}
    training: list[ItemT] = []
    validation: list[ItemT] = []
    for item, group in zip(items, groups, strict=True):
        (validation if group in validation_groups else training).append(item)
    return training, validation


def is_in_excluded_split(path: Path, root: Path) -> bool:
    """Return whether `path` is below a directory such as `val`, or outside `root`'s `train`."""
    return _is_excluded_directory(path.relative_to(root).parent, _has_train_directory(root))


def list_excluded_directories(root: Path) -> list[Path]:
    """Return the outermost directories below `root` that may not train, relative to it."""
    has_train = _has_train_directory(root)
    directories = {path.relative_to(root).parent for path in list_files(root)}
    lineages = ([*reversed(directory.parents), directory][1:] for directory in directories)
    outermost = (
        next((path for path in lineage if _is_excluded_directory(path, has_train)), None)
        for lineage in lineages
    )
    return sorted(set(filter(None, outermost)))


def is_evaluation_split_name(name: str) -> bool:
    """Return whether `name` is like `val2017`, `test_images` or `site_b_holdout`."""
    words = _split_words(name)
    return any(map(_EVALUATION_WORD.fullmatch, words)) and not is_training_split_name(name)


def is_training_split_name(name: str) -> bool:
    return any(map(_TRAINING_WORD.fullmatch, _split_words(name)))


def _has_train_directory(root: Path) -> bool:
    return any((root / name).is_dir() for name in ("train", "Train", "TRAIN"))


@lru_cache(maxsize=4096)
def _is_excluded_directory(relative_path: Path, root_has_train: bool) -> bool:
    names = relative_path.parts
    if root_has_train and [name.lower() for name in names[:1]] != ["train"]:
        return True
    is_below_training_split = False
    for name in names:
        # In `train/bsds_test`, the inner name is that of a source, not of this dataset's split.
        if is_evaluation_split_name(name) and not (
            is_below_training_split and _has_proper_name(name)
        ):
            return True
        is_below_training_split |= is_training_split_name(name)
    return False


def _has_proper_name(name: str) -> bool:
    """Return whether `name` has a word that denotes neither a split nor a kind of file."""
    return not all(
        _EVALUATION_WORD.fullmatch(word) or re.fullmatch(_GENERIC_WORD, word)
        for word in _split_words(name)
    )


def _split_words(name: str) -> list[str]:
    text = " ".join(_WORD.findall(name)).lower()
    text = re.sub(r"\b(h[eo]ld) out\b", r"\1out", text)
    return re.sub(r"^(images|labels) ts$", r"test \1", text).split()  # as nnU-Net names them


def get_fold_index(subject: str, fold_count: int) -> int:
    return int.from_bytes(_hash_name(subject)) % fold_count


def _hash_name(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="replace")).digest()
