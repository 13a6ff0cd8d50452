"""Training batches: random windows of scans, and negative examples without a head."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from foveal.datasets.degradations import sample_log_uniform
from foveal.datasets.sampling import WeightedSampler, sample_stratified
from foveal.datasets.splits import Fold, Group, Splits, prepare_splits
from foveal.datasets.validation import load_valid_items
from foveal.errors import InputError
from foveal.imaging.color import to_float32, to_uint8
from foveal.imaging.resize import resize_to_fit
from foveal.tasks.fetal_head.config import Config
from foveal.tasks.fetal_head.data.dataset import Example, LabeledScan, find_examples
from foveal.tasks.fetal_head.data.pseudo_labels import find_pseudo_label
from foveal.tasks.fetal_head.inference.ellipse import Ellipse
from foveal.tasks.fetal_head.inference.preprocess import ROI_MARGIN, Window
from foveal.tasks.fetal_head.inference.views import Plane, View
from foveal.tasks.fetal_head.training import augment, compositing

_POSITIVE_CATEGORIES = ("head", "pseudo_labeled", "unmasked", "split_screen", "intrapartum")
_NEGATIVE_CATEGORIES = ("plane", "trunk", "other", "headless", "organ", "drawn")
_CATEGORIES = _POSITIVE_CATEGORIES + _NEGATIVE_CATEGORIES
_PSEUDO_LABEL_WEIGHT = 0.5
_UNLABELED_PLANE_WEIGHT = 0.2
_MAX_VALIDATION_SUBJECTS = 25  # of each stratum
_MAX_UNOUTLINED_SIZE = 512
_REQUIREMENT = "two subjects with outlined heads"


@dataclass(frozen=True)
class Settings:
    """The recipe's `data` table."""

    shares: dict[str, float]  # sampling weights; a category without examples is skipped
    other_scanners: bool = False  # whether the augmentation is stronger than the paper's

    def __post_init__(self) -> None:
        if unknown := sorted(set(self.shares) - set(_CATEGORIES)):
            raise ValueError(f"shares must be among {', '.join(_CATEGORIES)}, got {unknown}")


@dataclass(frozen=True)
class _Patch:
    pixels: np.ndarray
    view: View
    maps: np.ndarray | None  # uint8 at half the resolution; None if the head has no outline
    skull: Ellipse | None = None  # in patch pixels
    example: Example | None = None  # set if the patch shows only this example's anatomy


class Sampler:
    def __init__(
        self, directories: Sequence[Path], settings: Settings, config: Config, fold: Fold | None
    ) -> None:
        self._settings = settings
        self._config = config
        splits = _load_splits(directories, fold)
        self.validation = splits.validation
        self.sources = splits.sources
        self._pools = _create_pools(splits.training)
        self._index_samplers = {
            category: _create_index_sampler(pool) for category, pool in self._pools.items() if pool
        }
        self._weights = {
            category: weight
            for category, weight in settings.shares.items()
            if self._pools[category]
        }
        views = {scan.view for category in self._weights for scan in self._pools[category]}
        views |= {View.OTHER, *(view.mirrored_view for view in views)}
        self._active_views = np.array([view in views for view in View])
        self._has_plane_labels = any(scan.example.plane is not None for scan in splits.training)
        self._empty_maps = np.zeros((config.size // 2, config.size // 2, 2), np.uint8)

    def sample_batch(
        self, rng: Generator, batch_size: int, progress: float
    ) -> dict[str, np.ndarray]:
        categories = sample_stratified(rng, self._weights, batch_size)
        patches = [self._sample_patch(category, rng) for category in categories]
        maps = [self._empty_maps if patch.maps is None else patch.maps for patch in patches]
        return {
            "pixels": np.stack([self._augment_pixels(patch, rng) for patch in patches]),
            "maps": np.stack(maps),
            "map_weight": np.array(list(map(_get_map_weight, patches)), np.float32),
            "view": np.array([patch.view for patch in patches], np.int64),
            "active_views": self._active_views,
            "candidate_planes": np.array(list(map(_get_candidate_planes, patches))),
            "plane_weight": np.array(list(map(self._get_plane_weight, patches)), np.float32),
        }

    def _sample_patch(self, category: str, rng: Generator) -> _Patch:
        scan = self._sample_scan(category, rng)
        match category:
            case "drawn":
                pixels = compositing.render_shapes(rng, self._config.size)
                return _Patch(pixels, View.OTHER, self._empty_maps)
            case "organ":
                size = min(scan.frame.shape) * rng.uniform(0.6, 1.1)
                window = replace(Window.from_frame(scan.frame), width=size, height=size)
                pixels = compositing.render_organ(self._crop_pixels(scan.frame, window), rng)
                return _Patch(pixels, View.OTHER, self._empty_maps)
            case "trunk":
                return self._sample_trunk(scan, rng)
            case "headless":
                return self._sample_headless(scan, rng)
            case "split_screen":
                return self._sample_split_screen(scan, rng)
            case _:
                return self._sample_anatomy(scan, rng)

    def _sample_anatomy(self, scan: LabeledScan, rng: Generator) -> _Patch:
        window = self._sample_window(scan, rng)
        frame = scan.frame
        if self._settings.other_scanners and scan.head and rng.random() < 0.15:
            frame = compositing.truncate_skull(frame, scan.head, rng)
        pixels = self._crop_pixels(frame, window)
        view = scan.view.mirrored_view if window.is_mirrored else scan.view
        if scan.masks is not None:
            return _Patch(pixels, view, window.sample_pixels(scan.masks, self._config.size // 2))
        if not scan.head:
            maps = None if view.has_head else self._empty_maps
            return _Patch(pixels, view, maps, example=scan.example)
        skull = _transform_to_window(scan.head, window, self._config.size)
        if self._settings.other_scanners and self._pools["plane"] and rng.random() < 0.1:
            background = self._sample_patch("plane", rng).pixels
            pixels = compositing.blend_at_skull(pixels, background, skull, rng)
        return _Patch(pixels, view, self._render_maps(scan.head, window), skull, scan.example)

    def _sample_split_screen(self, scan: LabeledScan, rng: Generator) -> _Patch:
        """Return two heads side by side, or a head beside other anatomy."""
        size = self._config.size
        direction = int(rng.choice([-1, 1]))
        first = self._sample_half_screen(scan, direction, rng)
        if self._pools["plane"] and rng.random() < 0.25:
            second = self._sample_patch("plane", rng)
        else:
            other_scan = self._sample_scan("split_screen", rng)
            second = self._sample_half_screen(other_scan, -direction, rng)
        if second.skull and rng.random() < 0.35:  # twins in one sector
            pixels = compositing.blend_at_skull(second.pixels, first.pixels, second.skull, rng)
        else:
            is_first_half = direction * (np.arange(size) - size / 2) > 0
            pixels = np.where(is_first_half, first.pixels, second.pixels)
        assert first.maps is not None and second.maps is not None
        return _Patch(pixels, View.HEAD, np.maximum(first.maps, second.maps), first.skull)

    def _sample_half_screen(self, scan: LabeledScan, direction: int, rng: Generator) -> _Patch:
        """Return the head in the left half for a `direction` of -1, or the right half for 1."""
        assert scan.head
        width = scan.head.major / rng.uniform(0.2, 0.46)
        max_offset = 0.24 - scan.head.major / width / 2
        x = scan.head.x - width * (direction / 4 + rng.uniform(-max_offset, max_offset))
        window = Window(x, rng.normal(scan.head.y, 0.06 * width), width, width)
        skull = _transform_to_window(scan.head, window, self._config.size)
        maps = self._render_maps(scan.head, window)
        return _Patch(self._crop_pixels(scan.frame, window), View.HEAD, maps, skull)

    def _sample_trunk(self, scan: LabeledScan, rng: Generator) -> _Patch:
        """Return a hard negative: an abdomen or thorax, framed like a head or replacing one."""
        assert scan.head  # the circle around the trunk
        size = self._config.size
        if not self._pools["head"] or rng.random() < 0.65:
            window = self._sample_window(scan, rng)
            window = replace(window, angle=2 * window.angle)
            return _Patch(self._crop_pixels(scan.frame, window), scan.view, self._empty_maps)
        background = self._sample_patch("head", rng)
        skull = background.skull
        assert skull
        extent = np.ptp(skull.sample_outline(24), axis=0) * rng.uniform(0.9, 1.05, 2)
        width, height = size * scan.head.major / (extent * np.array([rng.choice([-1, 1]), 1]))
        x = scan.head.x - (skull.x / size - 0.5) * width
        y = scan.head.y - (skull.y / size - 0.5) * height
        trunk = self._crop_pixels(scan.frame, Window(x, y, width, height))
        trunk *= (background.pixels.mean() / max(trunk.mean(), 0.01)) ** rng.random()
        pixels = compositing.blend_at_skull(trunk, background.pixels, skull, rng)
        return _Patch(pixels, scan.view, self._empty_maps)

    def _sample_headless(self, scan: LabeledScan, rng: Generator) -> _Patch:
        """Return a scan with its head covered, so that the scanner does not predict the view."""
        assert scan.head
        size = self._config.size
        window = self._sample_window(scan, rng)
        skull = _transform_to_window(scan.head, window, size)
        pixels = self._crop_pixels(scan.frame, window)
        if self._pools["plane"] and rng.random() < 0.6:
            cover = self._sample_patch("plane", rng)
        else:
            shift = size * rng.choice([-1, 1], 2) * rng.uniform(0.3, 0.5, 2)
            background = pixels * (1 - compositing.sample_skull_alpha(skull, size, rng))
            cover = _Patch(np.roll(background, shift.astype(int), (0, 1)), View.OTHER, None)
        pixels = compositing.blend_at_skull(cover.pixels, pixels, skull, rng)
        return _Patch(pixels, cover.view, self._empty_maps)

    def _sample_window(self, scan: LabeledScan, rng: Generator) -> Window:
        window = Window.from_frame(scan.frame)
        x_sign = rng.choice([-1, 1])
        if not self._settings.other_scanners:
            return replace(window, width=x_sign * window.width, angle=rng.uniform(-15, 15))
        scale = sample_log_uniform(rng, 0.9, 1.2 if rng.random() < 0.65 else 2.5)
        shift_std = 0.05
        if self._config.close_up and rng.random() < (0.68 if scan.is_outlined else 0.55):
            if scan.is_outlined:
                window = Window.from_points(scan.bounding_points, ROI_MARGIN)
                scale = sample_log_uniform(rng, 0.87, 1.17)
                shift_std = 0.03
            else:  # An unoutlined head must stay inside the window.
                scale = rng.uniform(0.7 if scan.view.has_head else 0.4, 0.9)
                shift_std = 0.04
        stretch = sample_log_uniform(rng, 0.94, 1.06)
        if scan.masks is not None:  # PSFHS was resized to squares from landscape screens.
            stretch *= sample_log_uniform(rng, 0.85, 1) if rng.random() < 0.3 else 1
            y_sign = 1
            angle_std = 6
        else:
            y_sign = -1 if rng.random() < 0.06 else 1
            angle_std = 14 if rng.random() < 0.88 else 50
        size = window.width * scale
        x, y = rng.normal((window.x, window.y), shift_std * size).tolist()
        angle = rng.normal(0, angle_std)
        return Window(x, y, x_sign * size * stretch, y_sign * size / stretch, angle)

    def _sample_scan(self, category: str, rng: Generator) -> LabeledScan:
        return self._pools[category][self._index_samplers[category].sample_index(rng)]

    def _crop_pixels(self, frame: np.ndarray, window: Window) -> np.ndarray:
        return to_float32(window.sample_pixels(frame, self._config.size))

    def _render_maps(self, skull: Ellipse, window: Window) -> np.ndarray:
        maps = self._empty_maps.copy()
        size = len(maps)
        coverage = _transform_to_window(skull, window, size).render_coverage(size, size)
        maps[..., 0] = to_uint8(coverage)
        return maps

    def _augment_pixels(self, patch: _Patch, rng: Generator) -> np.ndarray:
        """Return min-max normalized H×W×1 pixels, as uint8 for a fast transfer to the device."""
        pixels = patch.pixels
        if self._settings.other_scanners:
            if rng.random() < 0.85:
                pixels = augment.simulate_scanner(pixels, rng)
            if rng.random() < 0.3:
                pixels = augment.add_burnt_in_graphics(pixels, rng, patch.skull)
        else:
            pixels = augment.apply_paper_jitter(pixels, rng)
        output = np.empty(pixels.shape, np.uint8)
        return cv2.normalize(pixels, output, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)[..., None]

    def _get_plane_weight(self, patch: _Patch) -> float:
        if not (self._has_plane_labels and patch.example and patch.view is View.HEAD):
            return 0.0
        return _UNLABELED_PLANE_WEIGHT if patch.example.plane is None else 1.0


def _load_splits(directories: Sequence[Path], fold: Fold | None) -> Splits[LabeledScan]:
    subjects_with_planes: set[str] = set()

    def load_scans(examples: list[Example]) -> list[LabeledScan]:
        labeled = (example for example in examples if example.plane is not None)
        subjects_with_planes.update(example.subject for example in labeled)
        return load_valid_items(_load_scan, examples)

    def get_group(scan: LabeledScan) -> Group:
        subject = scan.example.subject
        return (scan.example.dataset_name, subject in subjects_with_planes), subject

    splits = prepare_splits(
        directories,
        find_examples,
        get_path=lambda example: example.image,
        get_subject=lambda example: example.subject,
        load_items=load_scans,
        get_group=get_group,
        fold=fold,
        requirement=_REQUIREMENT,
        max_groups=_MAX_VALIDATION_SUBJECTS,
    )
    for scans in (splits.training, splits.validation):
        if not any(scan.is_outlined for scan in scans):
            raise InputError(
                f"training needs at least {_REQUIREMENT}, outside val and test directories"
            )
    return splits


def _load_scan(example: Example) -> LabeledScan:
    """Read `example`. Without an outline it is downsampled, to save time and memory."""
    scan = example.read_scan()
    if scan.is_outlined:
        return scan
    return replace(scan, frame=resize_to_fit(scan.frame, _MAX_UNOUTLINED_SIZE))


def _create_pools(scans: list[LabeledScan]) -> dict[str, list[LabeledScan]]:
    """Return the scans from which each category is sampled."""
    pools: dict[str, list[LabeledScan]] = defaultdict(list)
    for scan in scans:
        if scan.is_outlined:
            pools["head" if scan.head else "intrapartum"].append(scan)
        elif scan.view is View.OTHER:
            pools["other"].append(scan)
        elif scan.view is View.HEAD:
            skull = find_pseudo_label(scan)
            pools["pseudo_labeled" if skull else "unmasked"].append(replace(scan, head=skull))
        else:
            pools["plane"].append(scan)
            if circle := find_pseudo_label(scan):
                pools["trunk"].append(replace(scan, head=circle))
    pools["split_screen"] = pools["head"] + pools["pseudo_labeled"]
    pools["headless"] = pools["head"]
    pools["organ"] = pools["plane"] + pools["other"]
    pools["drawn"] = scans
    return pools


def _create_index_sampler(pool: list[LabeledScan]) -> WeightedSampler:
    """Weight each subject by the square root of its scan count, since its scans are similar."""
    scan_counts = Counter(scan.example.subject for scan in pool)
    return WeightedSampler([scan_counts[scan.example.subject] ** -0.5 for scan in pool])


def _transform_to_window(skull: Ellipse, window: Window, size: int) -> Ellipse:
    return skull.apply_transform(np.linalg.inv(window.compute_matrix(size)))


def _get_map_weight(patch: _Patch) -> float:
    if patch.maps is None:
        return 0.0
    has_mask_file = patch.example and patch.example.mask
    return _PSEUDO_LABEL_WEIGHT if patch.skull and not has_mask_file else 1.0


def _get_candidate_planes(patch: _Patch) -> list[bool]:
    """A head without a plane label is assumed to be in a plane that is valid for biometry."""
    label = patch.example.plane if patch.example else None
    return [plane.is_valid_for_biometry if label is None else plane is label for plane in Plane]
