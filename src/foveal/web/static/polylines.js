// Geometry of line networks. A line has `points`, and lines connect where their ends are equal.
import { measureDistance } from "./viewer.js";

export const arePointsEqual = (first, second) => first[0] === second[0] && first[1] === second[1];
export const roundPoint = (point) => point.map((value) => Math.round(100 * value) / 100);

function projectOntoSegment(point, start, end) {
  const [dx, dy] = [end[0] - start[0], end[1] - start[1]];
  const fraction = Math.min(Math.max(((point[0] - start[0]) * dx + (point[1] - start[1]) * dy) / (dx * dx + dy * dy || 1), 0), 1);
  return [start[0] + fraction * dx, start[1] + fraction * dy];
}

/**
 * Returns the `line`, `point` and vertex `index` to snap to within `radius`, or null. It prefers an
 * end, then any vertex, then a point on a segment, for which `isVertex` is false.
 */
export function findSnapTarget(lines, point, radius) {
  let best = null;
  const considerTarget = (priority, line, index, target) => {
    const distance = measureDistance(point, target);
    if (distance > radius || (best && (priority - best.priority || distance - best.distance) >= 0)) return;
    best = { priority, distance, line, index, point: target, isVertex: priority < 2 };
  };
  for (const line of lines) {
    for (const [index, vertex] of line.points.entries()) {
      considerTarget(index === 0 || index === line.points.length - 1 ? 0 : 1, line, index, vertex);
      if (index) considerTarget(2, line, index, projectOntoSegment(point, line.points[index - 1], vertex));
    }
  }
  return best && { ...best, point: best.isVertex ? best.point : roundPoint(best.point) };
}

/** Returns the line that passes nearest to the point within `radius`, or null. */
export function findNearestLine(lines, point, radius) {
  let nearestLine = null;
  for (const line of lines) {
    for (let index = 1; index < line.points.length; index++) {
      const distance = measureDistance(point, projectOntoSegment(point, line.points[index - 1], line.points[index]));
      if (distance < radius) [nearestLine, radius] = [line, distance];
    }
  }
  return nearestLine;
}

/** Splits the target's line in place at the target. Returns false if the target is already an end. */
export function splitLine(lines, { line, index, point, isVertex }) {
  if (isVertex && (index === 0 || index === line.points.length - 1)) return false;
  const firstPart = { ...line, points: [...line.points.slice(0, index), point] };
  const secondPart = { ...line, points: [point, ...line.points.slice(isVertex ? index + 1 : index)] };
  lines.splice(lines.indexOf(line), 1, firstPart, secondPart);
  return true;
}

/** Splits every line that passes through the point, so that they all connect there. */
export function connectLinesAt(lines, point) {
  for (const line of [...lines]) {
    const target = findSnapTarget([line], point, 0.02);
    if (target && !target.isVertex) splitLine(lines, { ...target, point });
    else if (target && arePointsEqual(target.point, point)) splitLine(lines, target);
  }
}

/** Returns the number of lines that end at each point, keyed by "x,y". */
export function countEnds(lines) {
  const counts = new Map();
  for (const { points } of lines) {
    for (const key of [points[0], points.at(-1)].map(String)) counts.set(key, (counts.get(key) ?? 0) + 1);
  }
  return counts;
}

/** Returns the lines without repeated points, and without those that have no length. */
export function removeDegenerateParts(lines) {
  for (const line of lines) line.points = line.points.filter((point, index) => !index || !arePointsEqual(point, line.points[index - 1]));
  return lines.filter((line) => line.points.length > 1);
}
