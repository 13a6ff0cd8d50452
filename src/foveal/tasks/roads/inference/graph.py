"""A network as an array of LineStrings, which connect where their endpoints are exactly equal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


@dataclass(frozen=True)
class Graph:
    lines: np.ndarray
    nodes: np.ndarray  # M×2: x, y
    edges: np.ndarray  # N×2: the first and the last node of each line

    @classmethod
    def from_lines(cls, lines: np.ndarray) -> Self:
        endpoints = shapely.get_coordinates(lines)[get_endpoint_indexes(lines)]
        nodes, edges = np.unique(endpoints.view(complex), return_inverse=True)
        return cls(lines, nodes.view(float).reshape(-1, 2), edges.reshape(-1, 2))

    @property
    def degrees(self) -> np.ndarray:
        return np.bincount(self.edges.ravel(), minlength=len(self.nodes))

    def label_components(self, selection: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return each node's connected component in the subgraph of the selected edges."""
        links = self.edges[selection].T
        matrix = coo_array((np.ones(links.shape[1]), tuple(links)), (len(self.nodes),) * 2)
        return np.asarray(connected_components(matrix, directed=False)[1])


@dataclass(frozen=True)
class Segments:
    """The straight segments of an array of lines, in order. Points are N×2 (x, y)."""

    starts: np.ndarray
    ends: np.ndarray
    line_indexes: np.ndarray

    @cached_property
    def centers(self) -> np.ndarray:
        return np.asarray((self.starts + self.ends) / 2)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.asarray(np.hypot(*(self.ends - self.starts).T))

    @cached_property
    def directions(self) -> np.ndarray:
        return normalize_vectors(self.ends - self.starts)

    def join_runs(self, is_selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a LineString for each run of selected segments, and its line index."""
        indexes = np.flatnonzero(is_selected)
        if not len(indexes):
            return np.empty(0, object), indexes
        line_indexes = self.line_indexes[indexes]
        is_first = np.r_[True, (np.diff(indexes) > 1) | (np.diff(line_indexes) != 0)]
        runs = np.cumsum(is_first) - 1
        firsts = np.flatnonzero(is_first)
        points = np.insert(self.ends[indexes], firsts, self.starts[indexes[firsts]], 0)
        lines = shapely.linestrings(points, indices=np.insert(runs, firsts, runs[firsts]))
        return lines, line_indexes[firsts]


def merge_lines(lines: np.ndarray) -> np.ndarray:
    """Join the lines that meet at nodes of degree 2."""
    if not len(lines):
        return lines
    return np.asarray(shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines))))


def scale_lines(lines: np.ndarray, factor_xy: float | np.ndarray) -> np.ndarray:
    return np.asarray(shapely.transform(lines, lambda points: points * factor_xy))


def get_endpoint_indexes(lines: np.ndarray) -> np.ndarray:
    """Return N×2 indexes of each line's endpoints into `shapely.get_coordinates(lines)`."""
    counts = shapely.get_num_points(lines)
    stops = np.cumsum(counts)
    return np.column_stack([stops - counts, stops - 1])


def split_segments(lines: np.ndarray) -> Segments:
    points, line_indexes = shapely.get_coordinates(lines, return_index=True)
    is_segment = line_indexes[1:] == line_indexes[:-1]
    return Segments(points[:-1][is_segment], points[1:][is_segment], line_indexes[1:][is_segment])


def sample_segments(lines: np.ndarray, max_length: float) -> Segments:
    """Divide the lines into straight segments of at most `max_length`."""
    return split_segments(shapely.segmentize(lines, max_length))


def get_normals(directions: np.ndarray) -> np.ndarray:
    return np.asarray(directions[..., ::-1] * (-1, 1))


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))
