"""Closing gaps in a road graph, such as those under trees, by least-cost paths.

From each dead end, dynamic programming finds the cheapest path to every cell of a grid that is
aligned with the road's heading. A meter of path costs the negative log of its probability relative
to the threshold. The cheapest path that meets another line or the scene's edge becomes a connector,
if its cost is within a budget. Otherwise the dead end is extended as far as the evidence goes.
Lines are in meters.
"""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial import KDTree

from foveal.runtime.tiling import Windowed
from foveal.tasks.roads.inference.graph import (
    Graph,
    get_normals,
    merge_lines,
    normalize_vectors,
    sample_segments,
)
from foveal.tasks.roads.inference.probabilities import NODATA_LEVEL, UINT8_MAX
from foveal.tasks.roads.inference.windows import group_points, read_points

_STEP_M = 1.5
_STEP_COUNT = 50
_MAX_OFFSET = 14  # grid cells on each side of the heading
_HEADING_LENGTH_M = 12.0
_BATCH_BLOCK_SIZE_M = 800.0

_BASE_COST = 0.15  # per meter, so that a straight path is preferred among equally probable ones
_TURN_COST = 0.2  # per lateral step
_MAX_COST = 35.0
_MAX_FACING_COST = 60.0  # to a dead end that points back at the source
_MAX_EDGE_COST = 25.0
_EXTENSION_REWARD = 1.0  # per meter; about the cost of a probability of 0.4 times the threshold
_MIN_EXTENSION_GAIN = 2.0
_EXTENSION_RANK = 1e6  # orders extensions after all connectors
_RETRY_DISTANCE_M = 15.0
_MIN_FACING_COSINE = 0.7
_ENDPOINT_SNAP_M = 6.0
_MIN_DETOUR_M = 50.0  # a connector must shorten the route along adjacent lines by this much
_OVERSHOOT_M = 0.01  # makes a connector cross the line that it meets; the excess is pruned


@dataclass(frozen=True)
class _DeadEnds:
    points: np.ndarray  # N×2
    headings: np.ndarray  # N×2 unit vectors that point away from the line
    line_indexes: np.ndarray
    is_last: np.ndarray  # 1 for the last vertex of the line, and 0 for the first

    def compute_grids(self, indexes: np.ndarray) -> np.ndarray:
        """Return the N×steps×offsets×2 positions of the search grids."""
        headings = self.headings[indexes, None, None]
        forward = np.arange(_STEP_COUNT + 1)[:, None, None] * headings
        lateral = np.arange(-_MAX_OFFSET, _MAX_OFFSET + 1)[:, None] * get_normals(headings)
        return np.asarray(self.points[indexes, None, None] + _STEP_M * (forward + lateral))


@dataclass(frozen=True)
class _Candidate:
    rank: float
    source_index: int
    connector: shapely.LineString


def close_gaps(
    lines: np.ndarray,
    interior: shapely.Polygon,
    probabilities: Windowed,
    resolution: float,
    level: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the noded union of `lines` and the connectors, and the connectors alone.

    The dead ends near a connector get a second search, since their headings have changed.
    """
    lines, first = _add_connectors(lines, interior, None, probabilities, resolution, level)
    if not len(first):
        return lines, first
    lines, second = _add_connectors(lines, interior, first, probabilities, resolution, level)
    return lines, np.concatenate([first, second])


def _add_connectors(
    lines: np.ndarray,
    interior: shapely.Polygon,
    previous: np.ndarray | None,
    probabilities: Windowed,
    resolution: float,
    level: int,
) -> tuple[np.ndarray, np.ndarray]:
    graph = Graph.from_lines(lines)
    dead_ends = _find_dead_ends(graph, interior)
    sources = np.arange(len(dead_ends.points))
    if previous is not None:
        points = shapely.points(dead_ends.points)
        sources = np.unique(
            shapely.STRtree(previous).query(points, "dwithin", _RETRY_DISTANCE_M)[0]
        )
    if not len(sources):
        return lines, np.empty(0, object)
    search = _ConnectorSearch(graph, dead_ends, interior)
    cost_table = _BASE_COST + np.log(level / np.arange(UINT8_MAX + 1).clip(1, level))
    cost_table[NODATA_LEVEL] = np.inf
    candidates = []
    for batch in group_points(dead_ends.points[sources], _BATCH_BLOCK_SIZE_M):
        indexes = sources[batch]
        grids = dead_ends.compute_grids(indexes)
        costs = cost_table.astype(np.float32)[read_points(probabilities, grids / resolution)]
        totals, moves = _accumulate_costs(costs)
        candidates += search.find_candidates(indexes, grids, totals, moves)
    connectors = _select_connectors(candidates, dead_ends.points)
    intersected = np.unique(search.tree.query(connectors, "intersects")[1])
    noded = shapely.get_parts(shapely.union_all([*lines[intersected], *connectors]))
    noded_graph = Graph.from_lines(np.concatenate([np.delete(lines, intersected), noded]))
    is_overshoot = (noded_graph.degrees[noded_graph.edges] == 1).any(1) & (
        shapely.length(noded_graph.lines) < 2 * _OVERSHOOT_M
    )
    return merge_lines(noded_graph.lines[~is_overshoot]), connectors


def _find_dead_ends(graph: Graph, interior: shapely.Polygon) -> _DeadEnds:
    is_dead_end = (graph.degrees == 1) & shapely.contains_xy(interior, graph.nodes)
    line_indexes, is_last = np.nonzero(is_dead_end[graph.edges])
    points = graph.nodes[graph.edges[line_indexes, is_last]]
    distances = (1 - 2 * is_last) * _HEADING_LENGTH_M
    inner_points = shapely.line_interpolate_point(graph.lines[line_indexes], distances)
    headings = normalize_vectors(points - shapely.get_coordinates(inner_points))
    return _DeadEnds(points, headings, line_indexes, is_last)


def _accumulate_costs(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's least total cost, and the lateral move (−1, 0, 1) to its predecessor."""
    totals = np.full((*costs.shape[:2], costs.shape[2] + 2), np.inf, np.float32)
    totals[:, 0, _MAX_OFFSET + 1] = 0
    moves = np.zeros(costs.shape, np.int8)
    for step in range(1, costs.shape[1]):
        previous = totals[:, step - 1]
        straight = previous[:, 1:-1] + _STEP_M * costs[:, step]
        diagonal = np.minimum(previous[:, :-2], previous[:, 2:])
        diagonal += _STEP_M * 2**0.5 * costs[:, step] + _TURN_COST
        totals[:, step, 1:-1] = np.minimum(straight, diagonal)
        moves[:, step] = np.where(previous[:, :-2] < previous[:, 2:], -1, 1) * (diagonal < straight)
    return totals[..., 1:-1], moves


class _ConnectorSearch:
    def __init__(self, graph: Graph, dead_ends: _DeadEnds, interior: shapely.Polygon) -> None:
        self.tree = shapely.STRtree(graph.lines)
        self._graph = graph
        self._dead_ends = dead_ends
        self._dead_end_tree = KDTree(dead_ends.points)
        self._bounds = np.reshape(interior.bounds, (2, 2))

    def find_candidates(
        self, indexes: np.ndarray, grids: np.ndarray, totals: np.ndarray, moves: np.ndarray
    ) -> list[_Candidate]:
        """Return the cheapest admissible connector of each dead end in `indexes` that has one."""
        cells = np.argwhere((totals > 0) & (totals <= _MAX_FACING_COST))
        if not len(cells):
            return []
        sources = indexes[cells[:, 0]]
        points = grids[tuple(cells.T)]
        costs = totals[tuple(cells.T)]
        line_indexes = self._find_met_lines(points)
        is_hit = line_indexes >= 0
        first_hit_costs = np.full(len(self._dead_ends.points), np.inf)
        is_beyond_source = is_hit & (cells[:, 1] > 1)
        np.minimum.at(first_hit_costs, sources[is_beyond_source], costs[is_beyond_source])
        is_hit[is_hit] = self._saves_detour(sources[is_hit], points[is_hit], line_indexes[is_hit])
        partners = np.full(len(cells), -1)
        partners[is_hit] = self._find_partners(sources[is_hit], points[is_hit])
        headings = self._dead_ends.headings
        cosines = -(headings[sources] * headings[partners]).sum(1)
        is_facing = (partners >= 0) & (cosines > _MIN_FACING_COSINE)
        is_outside = ((points <= self._bounds[0]) | (points >= self._bounds[1])).any(1)
        budgets = np.select(
            [is_facing, is_hit, is_outside], [_MAX_FACING_COST, _MAX_COST, _MAX_EDGE_COST], -1
        )
        is_connector = costs <= budgets
        # Without a connector, a dead end advances to where the road's evidence ends.
        gains = _EXTENSION_REWARD * _STEP_M * cells[:, 1] - costs
        is_extension = (
            (gains > _MIN_EXTENSION_GAIN) & (costs < first_hit_costs[sources]) & ~is_outside
        )
        ranks = np.where(is_connector, costs, _EXTENSION_RANK - gains)
        order = np.flatnonzero(is_connector | is_extension)
        order = order[np.argsort(ranks[order], kind="stable")]
        candidates = []
        for index in order[np.unique(sources[order], return_index=True)[1]]:
            grid_index, step, offset = cells[index]
            path = _backtrack_path(grids[grid_index], moves[grid_index], step, offset)
            path[0] = self._dead_ends.points[sources[index]]
            if partners[index] >= 0:
                path[-1] = self._dead_ends.points[partners[index]]
            elif is_hit[index]:
                path[-1] = _project_across(path[-2:], self._graph.lines[line_indexes[index]])
            else:
                path = path.clip(self._bounds[0] - 1e-6, self._bounds[1] + 1e-6)
            connector = shapely.simplify(shapely.linestrings(path), _STEP_M)
            candidates.append(_Candidate(ranks[index], sources[index], connector))
        return candidates

    def _find_met_lines(self, points: np.ndarray) -> np.ndarray:
        """Return the index of a line within one step of each point, or −1."""
        bounds = shapely.box(*points.min(0) - _STEP_M, *points.max(0) + _STEP_M)
        nearby = self.tree.query(bounds)
        segments = sample_segments(self._graph.lines[nearby], _STEP_M)
        _, nearest = KDTree(segments.centers).query(points, distance_upper_bound=_STEP_M)
        return np.asarray(np.append(nearby[segments.line_indexes], -1)[nearest])

    def _saves_detour(
        self, sources: np.ndarray, points: np.ndarray, line_indexes: np.ndarray
    ) -> np.ndarray:
        """Return False where the target is near the source along its own or an adjacent line."""
        lines, edges = self._graph.lines, self._graph.edges
        source_lines = self._dead_ends.line_indexes[sources]
        is_last = self._dead_ends.is_last[sources]
        source_lengths = shapely.length(lines[source_lines])
        positions = shapely.line_locate_point(lines[line_indexes], shapely.points(points))
        to_nodes = np.column_stack([positions, shapely.length(lines[line_indexes]) - positions])
        is_shared = edges[line_indexes] == edges[source_lines, 1 - is_last][:, None]
        routes = np.where(
            line_indexes == source_lines,
            np.abs(positions - is_last * source_lengths),
            source_lengths + np.where(is_shared, to_nodes, np.inf).min(1),
        )
        gaps = np.hypot(*(points - self._dead_ends.points[sources]).T)
        return np.asarray(routes > 2 * gaps + _MIN_DETOUR_M)

    def _find_partners(self, sources: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the index of another dead end next to each point, or −1."""
        distances, partners = self._dead_end_tree.query(points)
        return np.where((distances < _ENDPOINT_SNAP_M) & (partners != sources), partners, -1)


def _backtrack_path(grid: np.ndarray, moves: np.ndarray, step: int, offset: int) -> np.ndarray:
    offsets = [offset]
    for index in range(step, 0, -1):
        offsets.append(offsets[-1] + moves[index, offsets[-1]])
    return np.asarray(grid[np.arange(step + 1), offsets[::-1]])


def _project_across(last_step: np.ndarray, line: shapely.LineString) -> np.ndarray:
    """Return a point just beyond `line`, next to the end of the 2×2 `last_step`."""
    point = shapely.get_coordinates(line.interpolate(line.project(shapely.Point(last_step[1]))))
    return np.asarray(point[0] + _OVERSHOOT_M * normalize_vectors(point - last_step[0])[0])


def _select_connectors(candidates: list[_Candidate], points: np.ndarray) -> np.ndarray:
    """Accept candidates by rank, except from dead ends that a connector reaches."""
    candidates = sorted(candidates, key=lambda candidate: candidate.rank)
    connectors = np.array([candidate.connector for candidate in candidates], object)
    targets = shapely.get_coordinates(shapely.get_point(connectors, -1))
    reached = KDTree(points).query_ball_point(targets, _ENDPOINT_SNAP_M)
    connected = set[int]()
    selected = []
    for index, candidate in enumerate(candidates):
        if candidate.source_index not in connected:
            connected.update(reached[index])
            selected.append(index)
    return np.asarray(connectors[selected])
