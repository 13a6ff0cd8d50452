"""Converting a probability map to a road graph: thinning, vectorization and pruning.

Lines are in meters from the top left corner of the map.
"""

import cv2
import numpy as np
import shapely
from skimage.morphology import skeletonize

from foveal.runtime.tiling import Windowed
from foveal.tasks.roads.inference.gap_closing import close_gaps
from foveal.tasks.roads.inference.graph import (
    Graph,
    get_endpoint_indexes,
    merge_lines,
    scale_lines,
)
from foveal.tasks.roads.inference.probabilities import DEFAULT_LEVEL
from foveal.tasks.roads.inference.windows import clip_window, iter_blocks, make_relative

# In pixels:
_BLOCK_SIZE = 1024
_HALO = 64  # thinning depends on nothing farther away than the width of a road
_BLOCK_MARGIN = 2
_EDGE_PADDING = 16  # roads are extended past the scene's edge, or thinning would shorten them
_STAIRCASE_TOLERANCE = 1.1

_MAX_HOLE_AREA_M2 = 60  # a truck or a tree, but not a roundabout
_JUNCTION_SIZE_M = 6.0  # thinning splits a crossroads into two forks this close together
_MIN_SPUR_LENGTH_M = 12.0
_MIN_LOOP_LENGTH_M = 30.0
_MIN_COMPONENT_LENGTH_M = 30.0
_MIN_TRUNCATED_LENGTH_M = 4.0  # a line that the scene's edge truncates may continue beyond it
_SIMPLIFY_TOLERANCE_M = 0.5


def extract_centerlines(
    probabilities: Windowed, resolution: float, level: int = DEFAULT_LEVEL, closes_gaps: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return the road LineStrings, and the connectors that were added to them to close gaps.

    The map has square pixels of `resolution` meters, and is road from `level` upwards.
    """
    corners = np.array([(1, 1), np.subtract(probabilities.shape[::-1], 1)]) * resolution
    interior = shapely.box(*corners.ravel())
    lines = vectorize_skeleton(probabilities, resolution, level)
    lines = _prune_spurs(_collapse_junctions(lines), interior)
    connectors = np.empty(0, object)
    if closes_gaps:
        lines, connectors = close_gaps(lines, interior, probabilities, resolution, level)
    lines = _collapse_junctions(_prune_spurs(lines, interior))
    lines = shapely.simplify(_remove_small_components(lines, interior), _SIMPLIFY_TOLERANCE_M)
    centers = shapely.line_interpolate_point(connectors, 0.5, normalized=True)
    retained = shapely.STRtree(lines).query(centers, "dwithin", _JUNCTION_SIZE_M / 2)[0]
    return lines, connectors[np.unique(retained)]


def vectorize_skeleton(
    probabilities: Windowed, resolution: float, level: int = DEFAULT_LEVEL
) -> np.ndarray:
    """Return the mask's skeleton as LineStrings that end only at dead ends and junctions."""
    block_lines = [np.empty(0, object)]
    for window in iter_blocks(probabilities.shape, _BLOCK_SIZE):
        context = clip_window(window, probabilities.shape, _HALO)
        mask = probabilities[context] >= level
        if not mask.any():
            continue
        skeleton = _thin_mask(mask, _MAX_HOLE_AREA_M2 / resolution**2)
        # The margin preserves a junction that lies on the block's edge.
        padded = clip_window(window, probabilities.shape, _BLOCK_MARGIN)
        links = _link_neighbors(skeleton[make_relative(padded, context)])
        links = links + np.array([span.start + 0.5 for span in padded])
        lines = merge_lines(shapely.linestrings(links[..., ::-1]))
        rows, columns = window
        lines = shapely.clip_by_rect(lines, columns.start, rows.start, columns.stop, rows.stop)
        block_lines.append(shapely.simplify(shapely.get_parts(lines), _STAIRCASE_TOLERANCE))
    return scale_lines(merge_lines(np.concatenate(block_lines)), resolution)


def _thin_mask(mask: np.ndarray, max_hole_area: float) -> np.ndarray:
    padded = np.pad(mask, _EDGE_PADDING, "edge").view(np.uint8)
    contours, hierarchy = cv2.findContours(padded, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for contour, parent_index in zip(contours, hierarchy[0, :, 3], strict=True):
        if parent_index >= 0 and cv2.contourArea(contour) <= max_hole_area:
            cv2.fillPoly(padded, [contour], 1)
    inner = slice(_EDGE_PADDING, -_EDGE_PADDING)
    return np.asarray(skeletonize(padded)[inner, inner])


def _link_neighbors(skeleton: np.ndarray) -> np.ndarray:
    """Return each pair of adjacent skeleton pixels once, as N×2×2 (row, column) indexes."""
    pixels = np.column_stack(np.divmod(np.flatnonzero(skeleton), skeleton.shape[1]))
    padded = np.pad(skeleton, 1)

    def has_neighbor(dy: int, dx: int) -> np.ndarray:
        return np.asarray(padded[pixels[:, 0] + 1 + dy, pixels[:, 1] + 1 + dx])

    links = {(0, 1): has_neighbor(0, 1), (1, 0): has_neighbor(1, 0)}
    for dx in (-1, 1):  # a diagonal link next to two orthogonal ones would form a triangle
        links[1, dx] = has_neighbor(1, dx) & ~has_neighbor(1, 0) & ~has_neighbor(0, dx)
    return np.concatenate(
        [
            np.stack([pixels[is_linked], pixels[is_linked] + offset], 1)
            for offset, is_linked in links.items()
        ]
    )


def _collapse_junctions(lines: np.ndarray) -> np.ndarray:
    """Replace each cluster of nearby junctions with one node at its centroid."""
    if not len(lines):
        return lines
    graph = Graph.from_lines(lines)
    joins_junctions = (graph.degrees[graph.edges] > 2).all(1)
    is_collapsed = joins_junctions & (shapely.length(lines) < _JUNCTION_SIZE_M)
    clusters = graph.label_components(is_collapsed)
    sums = np.column_stack([np.bincount(clusters, values) for values in graph.nodes.T])
    centroids = sums / np.bincount(clusters)[:, None]
    points = shapely.get_coordinates(lines)
    points[get_endpoint_indexes(lines)] = centroids[clusters[graph.edges]]
    lines = shapely.set_coordinates(lines.copy(), points)[~is_collapsed]
    is_short_loop = shapely.is_closed(lines) & (shapely.length(lines) < _MIN_LOOP_LENGTH_M)
    return merge_lines(lines[~is_short_loop])


def _prune_spurs(lines: np.ndarray, interior: shapely.Polygon) -> np.ndarray:
    graph = Graph.from_lines(lines)
    is_spur = (graph.degrees[graph.edges] == 1).sum(1) == 1
    is_interior = shapely.contains_xy(interior, graph.nodes)[graph.edges].all(1)
    min_lengths = np.where(is_interior, _MIN_SPUR_LENGTH_M, _MIN_TRUNCATED_LENGTH_M)
    return merge_lines(lines[~(is_spur & (shapely.length(lines) < min_lengths))])


def _remove_small_components(lines: np.ndarray, interior: shapely.Polygon) -> np.ndarray:
    if not len(lines):
        return lines
    graph = Graph.from_lines(lines)
    node_components = graph.label_components()
    line_components = node_components[graph.edges[:, 0]]
    exit_counts = np.bincount(node_components, ~shapely.contains_xy(interior, graph.nodes))
    lengths = np.bincount(line_components, shapely.length(lines))
    min_lengths = np.where(exit_counts > 1, _MIN_TRUNCATED_LENGTH_M, _MIN_COMPONENT_LENGTH_M)
    return np.asarray(lines[(lengths >= min_lengths)[line_components]])
