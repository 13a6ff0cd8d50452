"""Comparing predicted roads with an existing map. Lines and offsets are in meters."""

from collections.abc import Callable

import numpy as np
import shapely
from scipy.spatial import KDTree

from foveal.tasks.roads.inference.graph import (
    Graph,
    Segments,
    get_normals,
    merge_lines,
    sample_segments,
)
from foveal.tasks.roads.inference.windows import group_points

_SEGMENT_LENGTH_M = 2.0
_BLOCK_SIZE_M = 500.0

_MAX_OFFSET_M = 15
_MAX_OFFSET_SAMPLES = 2000
_OFFSET_SIGMA_M = 1.5
_MIN_OFFSET_EVIDENCE_M = 40.0  # of matched length
_MIN_OFFSET_COSINE = 0.95

# Two segments match if they nearly touch, or if they run side by side.
_CONTACT_DISTANCE_M = 3.0
_MAX_LATERAL_DISTANCE_M = 9.0
_MAX_AXIAL_DISTANCE_M = 3.0
_MIN_COSINE = 0.75
_DIRECTION_WEIGHT_M = 8.0  # the distance that a 30° difference of direction counts as

_MIN_MISSING_LENGTH_M = 16.0
_MIN_CLEARANCE_M = 6.0  # some point of a missing road is this far from every existing line
_MAX_SNAP_DISTANCE_M = 12.0
_MIN_UNSUPPORTED_LENGTH_M = 20.0
_SIMPLIFY_TOLERANCE_M = 0.1


def estimate_offset(predicted: np.ndarray, existing: shapely.STRtree) -> np.ndarray | None:
    """Return the (x, y) translation from `existing` to `predicted`, or None without evidence.

    Each pair of parallel segments votes for the translations that align it. The best cell of a
    1 m grid is refined by robust least squares. A component that no road constrains stays 0.
    """
    segments = sample_segments(predicted, _SEGMENT_LENGTH_M)
    indexes = existing.query(predicted, "dwithin", _MAX_OFFSET_M)[0]
    indexes = np.flatnonzero(np.isin(segments.line_indexes, indexes))
    stride = len(indexes) // _MAX_OFFSET_SAMPLES + 1
    indexes = indexes[::stride]
    samples, line_indexes = existing.query(
        shapely.points(segments.centers[indexes]), "dwithin", _MAX_OFFSET_M
    )
    samples = indexes[samples]
    lines = existing.geometries[line_indexes]
    positions = shapely.line_locate_point(lines, shapely.points(segments.centers[samples]))
    before, after = (
        shapely.get_coordinates(shapely.line_interpolate_point(lines, (positions + step).clip(0)))
        for step in (-1, 1)
    )
    # The chord is shorter than 2 m at the end of a line, which excludes those pairs too.
    directions = (after - before) / 2
    is_parallel = np.abs((directions * segments.directions[samples]).sum(1)) > _MIN_OFFSET_COSINE
    normals = get_normals(directions[is_parallel])
    differences = (segments.centers[samples] - (before + after) / 2)[is_parallel]
    distances = (normals * differences).sum(1)

    def compute_weights(offset: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(-0.5 * ((normals @ offset - distances) / _OFFSET_SIGMA_M) ** 2))

    axis = np.arange(-_MAX_OFFSET_M, _MAX_OFFSET_M + 1.0)
    offset = max(
        np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2),
        key=lambda cell: compute_weights(cell).sum() * (1 - 0.02 * np.hypot(*cell)),
    )
    for _ in range(10):
        weights = compute_weights(offset)
        weighted = normals.T * weights
        ridge = (0.005 * weights.sum() + 1e-9) * np.eye(2)
        offset = np.linalg.solve(weighted @ normals + ridge, weighted @ distances)
    evidence_m = stride * weights @ segments.lengths[samples[is_parallel]]
    return np.asarray(offset) if evidence_m >= _MIN_OFFSET_EVIDENCE_M else None


def find_missing_lines(
    predicted: np.ndarray, existing: shapely.STRtree, offset: np.ndarray
) -> np.ndarray:
    """Return the parts of `predicted` that `existing` lacks, with their ends snapped to it."""
    segments = sample_segments(predicted, _SEGMENT_LENGTH_M)
    is_matched, distances = _match_segments(
        segments.centers - offset, segments.directions, existing
    )
    lines, _ = segments.join_runs(~is_matched)
    if not len(lines):
        return lines
    is_first = np.r_[True, is_matched[:-1] | (np.diff(segments.line_indexes) != 0)][~is_matched]
    clearances = np.maximum.reduceat(distances[~is_matched], np.flatnonzero(is_first))
    graph = Graph.from_lines(lines)
    components = graph.label_components()[graph.edges[:, 0]]
    is_long = np.bincount(components, shapely.length(lines)) >= _MIN_MISSING_LENGTH_M
    is_clear = np.bincount(components, clearances >= _MIN_CLEARANCE_M) > 0
    is_stub = (graph.degrees[graph.edges] == 1).any(1) & (clearances < _CONTACT_DISTANCE_M + 1)
    lines = merge_lines(lines[(is_long & is_clear)[components] & ~is_stub])
    lines = _snap_endpoints(lines, predicted, existing, float(np.hypot(*offset)))
    return np.asarray(shapely.simplify(lines, _SIMPLIFY_TOLERANCE_M))


def find_unsupported_lines(
    existing: np.ndarray,
    predicted: np.ndarray,
    offset: np.ndarray,
    is_background: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the parts of `existing` that the imagery contradicts, and each one's line index.

    `is_background` says for N×2 points whether the imagery is valid there and shows no road.
    """
    tree = shapely.STRtree(predicted)
    parts = [np.empty(0, object)]
    parents = [np.empty(0, int)]
    for indexes in group_points(shapely.bounds(existing)[:, :2], 2 * _BLOCK_SIZE_M):
        segments = sample_segments(existing[indexes], 2 * _SEGMENT_LENGTH_M)
        points = segments.centers + offset
        is_unsupported = is_background(points)
        is_matched, _ = _match_segments(
            points[is_unsupported], segments.directions[is_unsupported], tree
        )
        is_unsupported[is_unsupported] = ~is_matched
        lines, line_indexes = segments.join_runs(is_unsupported)
        is_long = shapely.length(lines) >= _MIN_UNSUPPORTED_LENGTH_M
        parts.append(shapely.simplify(lines[is_long], 0.001, preserve_topology=False))
        parents.append(indexes[line_indexes[is_long]])
    order = np.argsort(np.concatenate(parents), kind="stable")
    return np.concatenate(parts)[order], np.concatenate(parents)[order]


def _match_segments(
    centers: np.ndarray, directions: np.ndarray, tree: shapely.STRtree
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each segment matches a line of `tree`, and its distance from the nearest."""
    is_matched = np.zeros(len(centers), bool)
    distances = np.full(len(centers), np.inf)
    margin = 2 * _MAX_LATERAL_DISTANCE_M
    for indexes in group_points(centers, _BLOCK_SIZE_M):
        points = centers[indexes]
        bounds = (*points.min(0) - margin, *points.max(0) + margin)
        lines = shapely.clip_by_rect(tree.geometries[tree.query(shapely.box(*bounds))], *bounds)
        targets = sample_segments(shapely.get_parts(lines), _SEGMENT_LENGTH_M)
        if not len(targets.centers):
            continue
        distances[indexes] = KDTree(targets.centers).query(points, distance_upper_bound=margin)[0]
        is_matched[indexes] = (distances[indexes] <= _CONTACT_DISTANCE_M) | _has_parallel_neighbor(
            points, directions[indexes], targets
        )
    return is_matched, distances


def _has_parallel_neighbor(
    points: np.ndarray, directions: np.ndarray, targets: Segments
) -> np.ndarray:
    def embed_segments(centers: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        doubled_angles = (vectors[:, 0] + 1j * vectors[:, 1]) ** 2  # equal for opposite directions
        orientations = np.column_stack([doubled_angles.real, doubled_angles.imag])
        return np.hstack([centers, _DIRECTION_WEIGHT_M * orientations])

    tree = KDTree(embed_segments(targets.centers, targets.directions))
    max_distance = _MAX_LATERAL_DISTANCE_M + _DIRECTION_WEIGHT_M
    distances, nearest = tree.query(
        embed_segments(points, directions), distance_upper_bound=max_distance
    )
    nearest = nearest.clip(max=tree.n - 1)
    differences = points - targets.centers[nearest]
    axes = targets.directions[nearest]
    return np.asarray(
        np.isfinite(distances)
        & (np.abs((differences * get_normals(axes)).sum(1)) <= _MAX_LATERAL_DISTANCE_M)
        & (np.abs((differences * axes).sum(1)) <= _MAX_AXIAL_DISTANCE_M)
        & (np.abs((directions * axes).sum(1)) >= _MIN_COSINE)
    )


def _snap_endpoints(
    lines: np.ndarray, predicted: np.ndarray, existing: shapely.STRtree, offset_m: float
) -> np.ndarray:
    """Extend each loose end to the nearest point of an existing line, if that is close."""
    graph = Graph.from_lines(lines)
    predicted_graph = Graph.from_lines(predicted)
    dead_ends = predicted_graph.nodes[predicted_graph.degrees == 1]
    is_dead_end = np.isin(graph.nodes.view(complex), dead_ends.view(complex))[:, 0]
    loose_nodes = np.flatnonzero(graph.degrees == 1)
    points = shapely.points(graph.nodes[loose_nodes])
    sources, nearest = existing.query_nearest(
        points, _MAX_SNAP_DISTANCE_M + offset_m, all_matches=False
    )
    links = shapely.shortest_line(points[sources], existing.geometries[nearest])
    targets = dict(zip(loose_nodes[sources], shapely.get_coordinates(links)[1::2], strict=True))
    snapped = []
    for line, nodes in zip(lines, graph.edges, strict=True):
        vertices = shapely.get_coordinates(line)
        for node in nodes:
            vertices = vertices[::-1]  # so that `node` is the last vertex
            if node in targets:
                max_overshoot = _CONTACT_DISTANCE_M + offset_m if is_dead_end[node] else np.inf
                vertices = _extend_line(vertices, targets[node], max_overshoot)
        snapped.append(shapely.linestrings(vertices))
    return np.array(snapped, object)


def _extend_line(vertices: np.ndarray, target: np.ndarray, max_overshoot: float) -> np.ndarray:
    """Return `vertices` ending at `target`, without the final vertices that are past it."""
    heading = vertices[-1] - vertices[max(len(vertices) - 4, 0)]
    to_target = target - vertices[-1]
    distance = np.hypot(*to_target)
    if distance > max_overshoot and to_target @ heading < 0.5 * distance * np.hypot(*heading):
        return vertices  # a dead end next to an existing line, and not pointing at it
    count = len(vertices)
    while count > max(len(vertices) - 4, 2) and (target - vertices[count - 1]) @ heading <= 0:
        count -= 1
    return np.vstack([vertices[:count], target])
