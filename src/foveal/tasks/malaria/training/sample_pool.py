"""The decoded fields, cells and negative images that training examples are made from."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.resources import as_file, files

import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import cdist

from foveal.datasets.sampling import WeightedSampler
from foveal.datasets.validation import load_valid_items
from foveal.io.tables import parse_number, read_table
from foveal.tasks.malaria.data.dataset import Example
from foveal.tasks.malaria.data.labels import CellClass, Label
from foveal.tasks.malaria.data.scene import CELL_DIAMETER
from foveal.tasks.malaria.inference.preprocess import Field, resize_by_factor
from foveal.tasks.malaria.training.compositing import SegmentedCell
from foveal.tasks.malaria.training.pseudo_labels import (
    LabelledField,
    estimate_label_diameter,
    label_field,
)

_MAX_NEGATIVE_SIZE = 640  # of a negative image's shorter dimension
_PARASITE_CONTRAST = 0.25  # the optical density from which an inclusion resembles a parasite
_INFECTED_CROP_FRACTION = 0.36


class SamplePool:
    def __init__(self, examples: Sequence[Example]) -> None:
        distractors = _read_distractor_table()
        fields = load_valid_items(
            lambda example: (example, _load_field(example, distractors[example.path.stem])),
            (example for example in examples if example.labels),
        )
        cells = load_valid_items(
            lambda example: (example, _load_segmented_cell(example)),
            (example for example in examples if example.cell_class),
        )
        self.negatives = load_valid_items(
            _load_negative, (example for example in examples if not example.is_smear)
        )
        self.fields = [field for _, field in fields]
        self.segmented_cells = [cell for _, cell in cells]
        self.distractor_locations = [
            (field, center) for field in self.fields for center in field.distractor_centers
        ]
        self.distractor_sprites = [
            sprite for field in self.fields for sprite in field.distractor_sprites
        ]
        self.infected_sprites = [
            sprite for field in self.fields for sprite in field.cell_sprites if sprite.is_infected
        ]
        self.crop_targets = [
            (field, index) for field in self.fields for index in range(len(field.crop_targets))
        ]
        self._field_sampler = WeightedSampler(_compute_field_weights(fields))
        self._crop_sampler = WeightedSampler(_compute_crop_weights(fields))
        self._cell_sampler = WeightedSampler(_compute_cell_weights(cells))

    def sample_field(self, rng: Generator) -> LabelledField:
        return self.fields[self._field_sampler.sample_index(rng)]

    def sample_crop_target(self, rng: Generator) -> tuple[LabelledField, np.ndarray]:
        """Return a field and a row of its `crop_targets`, favoring positives and hard negatives."""
        field, index = self.crop_targets[self._crop_sampler.sample_index(rng)]
        return field, field.crop_targets[index]

    def sample_segmented_cell(self, rng: Generator, infected_fraction: float) -> SegmentedCell:
        """`infected_fraction` applies if there are cells of both classes."""
        while True:
            cell = self.segmented_cells[self._cell_sampler.sample_index(rng)]
            if rng.random() < (infected_fraction if cell.is_infected else 1 - infected_fraction):
                return cell


def get_stratum(example: Example) -> str:
    """Return the dataset's name. Patients are one stratum, since datasets may share them."""
    return "patients" if example.patient else example.dataset_name


def _load_field(example: Example, distractor_centers: list[np.ndarray]) -> LabelledField:
    field = example.read_field()
    size = 1.5 * estimate_label_diameter(example.labels, field)
    centers = [field.size * center for center in distractor_centers]
    distractors = [Label(CellClass.OTHER, x, y, size, size) for x, y in centers]
    return label_field(field, [*example.labels, *distractors])


def _load_segmented_cell(example: Example) -> SegmentedCell:
    return SegmentedCell.from_field(example.read_field(), example.cell_class is CellClass.INFECTED)


def _load_negative(example: Example) -> Field:
    field = example.read_field()
    return Field(resize_by_factor(field.pixels, min(_MAX_NEGATIVE_SIZE / field.size.min(), 1)))


def _read_distractor_table() -> dict[str, list[np.ndarray]]:
    """Return the relative centers of the white cells that IML omits or labels as red cells."""
    with as_file(files("foveal.tasks.malaria.data") / "not_red_cells.csv") as path:
        table = read_table(path, {name: [name] for name in ("file", "x", "y")})
    centers = defaultdict(list)
    for _, row in table.rows if table else ():
        centers[row["file"]].append(np.array([parse_number(row["x"]), parse_number(row["y"])]))
    return centers


def _compute_field_weights(fields: Sequence[tuple[Example, LabelledField]]) -> list[float]:
    """Weight a field by its cells and a dataset by its fields, both less than proportionally."""
    field_counts = Counter(get_stratum(example) for example, _ in fields)
    return [
        (len(field.cells) + 1) ** 0.5 * field_counts[get_stratum(example)] ** -0.25
        for example, field in fields
    ]


def _compute_crop_weights(fields: Sequence[tuple[Example, LabelledField]]) -> np.ndarray:
    """Return a weight for each row of the fields' `crop_targets`.

    Hard negatives are cells with a dark inclusion or an infected neighbor. Inclusions weigh most
    in uninfected patients, where they cannot be parasites that the annotator missed.
    """
    infected_counts = Counter[str]()
    for example, field in fields:
        infected_counts[example.subject] += int(field.crop_targets[:, 2].sum())
    rows = [np.empty((0, 2))]
    strata = []
    for example, field in (pair for pair in fields if len(pair[1].crop_targets)):
        centers = field.crop_targets[:, :2]
        is_infected = field.crop_targets[:, 2] > 0
        contrast = field.crop_targets[:, 4]
        infected_count = infected_counts[example.subject]
        excess = ((contrast - np.median(contrast)) / _PARASITE_CONTRAST).clip(0, 1)
        distances = cdist(centers, centers[is_infected]).min(1, initial=np.inf)
        negative_weights = 1 + (12 if infected_count else 50) * excess**2
        negative_weights += 3 * (distances < 1.1 * CELL_DIAMETER)
        field_weights = np.where(is_infected, (infected_count + 10) ** -0.4, negative_weights)
        rows.append(np.column_stack([field_weights, is_infected]))
        strata += [get_stratum(example)] * len(centers)
    weights, classes = np.vstack(rows).T.copy()
    stratum_names = np.array(strata)
    for class_index, fraction in enumerate((1 - _INFECTED_CROP_FRACTION, _INFECTED_CROP_FRACTION)):
        in_class = classes == class_index
        for name in np.unique(stratum_names[in_class]):
            members = in_class & (stratum_names == name)
            weights[members] *= np.sqrt(members.sum()) / weights[members].sum()
        weights[in_class] *= fraction / max(weights[in_class].sum(), 1e-9)
    return np.asarray(weights)


def _compute_cell_weights(cells: Sequence[tuple[Example, SegmentedCell]]) -> np.ndarray:
    """Return weights that balance the classes, and that fall with a patient's cell count.

    A cell of an uninfected patient with a dark inclusion is a rare, certain hard negative.
    """
    counts = Counter((example.subject, cell.is_infected) for example, cell in cells)
    weights = np.empty(len(cells))
    for index, (example, cell) in enumerate(cells):
        weights[index] = counts[example.subject, cell.is_infected] ** -0.5
        contrast = min(cell.inclusion_contrast / _PARASITE_CONTRAST, 1)
        if not cell.is_infected:
            weights[index] *= 1 + (1 if counts[example.subject, True] else 7) * contrast**3
        elif contrast < 1:
            weights[index] *= 0.05  # The segmentation removed the parasite, or the label is wrong.
    is_infected = np.array([cell.is_infected for _, cell in cells], bool)
    totals = np.where(is_infected, weights[is_infected].sum(), weights[~is_infected].sum())
    return np.asarray(weights / totals)
