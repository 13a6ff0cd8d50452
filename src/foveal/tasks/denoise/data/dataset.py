"""Finding clean images, and pairs of noisy and clean images, in a directory."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foveal.datasets.discovery import list_images
from foveal.datasets.validation import record_dataset_error
from foveal.errors import InputError
from foveal.imaging.normalization import Normalization
from foveal.io.images.read_write import load_image

_NOISY_ROLES = ("noisy", "real")
_CLEAN_ROLES = ("clean", "mean", "gt")
_STEM_WITH_ROLE = re.compile(rf"(.+)[_ -]({'|'.join(_NOISY_ROLES + _CLEAN_ROLES)})")

type _PairingKey = tuple[str, ...]


@dataclass(frozen=True)
class Example:
    clean: Path
    noisy: Path | None = None

    @property
    def scene_name(self) -> str:
        """Pairs whose names differ only in a trailing number are crops of one scene."""
        stem = self.clean.stem.lower()
        if self.noisy and (match := _STEM_WITH_ROLE.fullmatch(stem)):
            return re.sub(r"[_ -]\d+$", "", match[1])
        return stem

    def read_pixels(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the clean and the noisy image: H×W×1 or H×W×3, uint8 or normalized float32."""
        clean = load_image(self.clean).pages[0].color_channels
        noisy = load_image(self.noisy).pages[0].color_channels if self.noisy else None
        if noisy is not None and (noisy.shape, noisy.dtype) != (clean.shape, clean.dtype):
            raise InputError(f"{self.noisy} and {self.clean} differ in size, channels or dtype")
        if clean.dtype == np.uint8:
            return clean, noisy
        normalization = Normalization.from_pixels(clean if noisy is None else noisy)
        if noisy is None:
            return normalization.normalize(clean).clip(0, 1), None
        return normalization.normalize(clean), normalization.normalize(noisy)


def find_examples(directory: Path) -> list[Example]:
    """Return the pairs, then the unpaired clean images.

    A pair is `x_noisy` or `x_real` with `x_clean`, `x_mean` or `x_gt`, or two files of the same
    name in directories such as `noisy` and `clean`.
    """
    clean_paths: dict[_PairingKey, list[Path]] = {}
    noisy_paths: list[tuple[_PairingKey, Path]] = []
    for path in list_images(directory):
        key, is_noisy = _parse_pairing_key(path.relative_to(directory))
        if is_noisy:
            noisy_paths.append((key, path))
        else:
            clean_paths.setdefault(key, []).append(path)
    examples = []
    for key, noisy in noisy_paths:
        with record_dataset_error():
            if (count := len(clean_paths.get(key, []))) != 1:
                raise InputError(f"{noisy} is named as noisy and needs 1 clean image, got {count}")
            examples.append(Example(clean_paths[key][0], noisy))
    paired_keys = {key for key, _ in noisy_paths}
    for key, paths in clean_paths.items():
        if key not in paired_keys:
            examples += map(Example, paths)
    if not examples:
        raise InputError(f"{directory} contains no images")
    return examples


def _parse_pairing_key(relative_path: Path) -> tuple[_PairingKey, bool]:
    """Return the path's parts without their role words, and whether the role is noisy."""
    *directory_names, stem = (part.lower() for part in relative_path.with_suffix("").parts)
    match = _STEM_WITH_ROLE.fullmatch(stem)
    is_noisy = match[2] in _NOISY_ROLES if match else "noisy" in directory_names
    other_names = (name for name in directory_names if name not in ("noisy", *_CLEAN_ROLES))
    return (*other_names, match[1] if match else stem), is_noisy
