"""Mask metrics (IoU, Dice and clDice) and graph metrics (APLS and connectivity).

Graphs are arrays of LineStrings in meters, which connect wherever they share a vertex.
"""

from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from skimage.morphology import skeletonize

from foveal.tasks.roads.inference.graph import Graph, merge_lines, split_segments

# SpaceNet's settings for APLS:
_SNAP_DISTANCE_M = 4.0
_CONTROL_POINT_SPACING_M = 50.0
_MAX_CONTROL_POINTS = 1000
_MIN_PATH_LENGTH_M = 1e-3

# A false shortcut makes a path shorter than this fraction of its reference, and by this length.
_SHORTCUT_FRACTION = 0.5
_MIN_SHORTCUT_M = 20.0


@dataclass(frozen=True)
class OverlapCounts:
    """Pixel counts, which are summed over images to give pooled metrics."""

    intersection: int = 0
    predicted: int = 0
    reference: int = 0
    predicted_skeleton: int = 0
    predicted_skeleton_covered: int = 0
    reference_skeleton: int = 0
    reference_skeleton_covered: int = 0

    @classmethod
    def from_masks(cls, predicted: np.ndarray, reference: np.ndarray) -> Self:
        predicted_skeleton = skeletonize(predicted)
        reference_skeleton = skeletonize(reference)
        masks = (
            predicted & reference,
            predicted,
            reference,
            predicted_skeleton,
            predicted_skeleton & reference,
            reference_skeleton,
            reference_skeleton & predicted,
        )
        return cls(*(int(np.count_nonzero(mask)) for mask in masks))

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def iou(self) -> float:
        union = self.predicted + self.reference - self.intersection
        return _compute_fraction(self.intersection, union)

    @property
    def dice(self) -> float:
        return _compute_fraction(2 * self.intersection, self.predicted + self.reference)

    @property
    def cl_dice(self) -> float:
        precision = _compute_fraction(self.predicted_skeleton_covered, self.predicted_skeleton)
        sensitivity = _compute_fraction(self.reference_skeleton_covered, self.reference_skeleton)
        return _compute_harmonic_mean(precision, sensitivity)


@dataclass(frozen=True)
class Connectivity:
    """Fractions of the pairs of control points on the reference graph; None without any pair."""

    connected_pairs: float | None  # of the pairs that the reference connects, those also predicted
    false_connections: float | None  # of the predicted pairs, those with no such reference path

    @classmethod
    def from_graphs(cls, reference: np.ndarray, predicted: np.ndarray) -> Self:
        if not len(reference):
            return cls(None, None)
        if not len(predicted):
            return cls(0.0, None)
        expected, actual = _compare_path_lengths(reference, predicted)
        is_pair = expected > _MIN_PATH_LENGTH_M
        is_expected = np.isfinite(expected) & is_pair
        is_predicted = np.isfinite(actual) & is_pair
        is_false = actual < np.minimum(_SHORTCUT_FRACTION * expected, expected - _MIN_SHORTCUT_M)
        return cls(
            float(is_predicted[is_expected].mean()) if is_expected.any() else None,
            float(is_false[is_predicted].mean()) if is_predicted.any() else None,
        )


def compute_apls(reference: np.ndarray, predicted: np.ndarray) -> float:
    """Return the average path length similarity (Van Etten et al. 2018), from 0 to 1."""
    return _compute_harmonic_mean(
        compute_path_similarity(reference, predicted), compute_path_similarity(predicted, reference)
    )


def compute_path_similarity(source: np.ndarray, target: np.ndarray) -> float:
    """Return how well `target` preserves the lengths of the shortest paths in `source`."""
    if not (len(source) and len(target)):
        return float(len(source) == len(target))
    source_lengths, target_lengths = _compare_path_lengths(source, target)
    is_path = np.isfinite(source_lengths) & (source_lengths > _MIN_PATH_LENGTH_M)
    errors = np.abs(target_lengths[is_path] / source_lengths[is_path] - 1).clip(max=1)
    return 1 - float(errors.mean()) if errors.size else 0.0


def _compare_path_lengths(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the path lengths between the control points of `source`, in both graphs."""
    source_graph = _build_graph(source)
    points = _sample_control_points(source_graph)
    target_lengths = _compute_path_lengths(_build_graph(target), points)
    return _compute_path_lengths(source_graph, points), target_lengths


def _build_graph(lines: np.ndarray) -> Graph:
    segments = split_segments(lines)
    # Sorting the two ends makes reversed duplicates equal.
    pairs = np.sort(np.hstack([segments.starts, segments.ends]).view(complex), 1)
    pairs = np.unique(pairs[pairs[:, 0] != pairs[:, 1]].view(float), axis=0)
    return Graph.from_lines(merge_lines(shapely.linestrings(pairs.reshape(-1, 2, 2))))


def _sample_control_points(graph: Graph) -> np.ndarray:
    """Return the nodes, and evenly spaced points on all but the short lines."""
    points = [shapely.points(graph.nodes)]
    for line in graph.lines[shapely.length(graph.lines) >= 0.75 * _CONTROL_POINT_SPACING_M]:
        interval_count = max(int(np.ceil(line.length / _CONTROL_POINT_SPACING_M)), 2)
        fractions = np.linspace(0, 1, interval_count + 1)[1:-1]
        points.append(shapely.line_interpolate_point(line, fractions, normalized=True))
    return np.random.default_rng(0).permutation(np.concatenate(points))[:_MAX_CONTROL_POINTS]


def _compute_path_lengths(graph: Graph, points: np.ndarray) -> np.ndarray:
    """Return the N×N shortest path lengths between snapped points; infinity if there is no path."""
    tree = shapely.STRtree(graph.lines)
    snapped, snapped_lines = tree.query_nearest(points, _SNAP_DISTANCE_M, all_matches=False)
    line_count = len(graph.lines)
    # Two extra nodes on each line keep loops and parallel edges distinct in a sparse matrix.
    line_indexes = np.concatenate([np.repeat(np.arange(line_count), 4), snapped_lines])
    positions = np.concatenate(
        [
            np.outer(shapely.length(graph.lines), [0, 1 / 3, 2 / 3, 1]).ravel(),
            shapely.line_locate_point(graph.lines[snapped_lines], points[snapped]),
        ]
    )
    nodes = len(graph.nodes) + np.arange(len(line_indexes))
    nodes[: 4 * line_count].reshape(-1, 4)[:, [0, 3]] = graph.edges
    order = np.lexsort((positions, line_indexes))
    is_link = np.diff(line_indexes[order]) == 0
    links = nodes[order][:-1][is_link], nodes[order][1:][is_link]
    shape = (len(graph.nodes) + len(line_indexes),) * 2
    matrix = coo_array((np.diff(positions[order])[is_link] + 1e-9, links), shape).tocsr()
    lengths = np.full((len(points), len(points)), np.inf)
    point_nodes = nodes[4 * line_count :]
    for index, start in zip(snapped, point_nodes, strict=True):
        lengths[index, snapped] = dijkstra(matrix, directed=False, indices=start)[point_nodes]
    return lengths


def _compute_harmonic_mean(first: float, second: float) -> float:
    return 2 * first * second / (first + second) if first + second else 0.0


def _compute_fraction(count: int, total: int) -> float:
    return count / total if total else 1.0
