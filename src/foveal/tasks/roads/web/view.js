// The road network over its scene, with tools to move, draw, split and delete lines.
import { showHint } from "/static/api.js";
import { createButton, createCaption, createLegend, createModeButtons, createSvgElement, setAttributes, setChildren } from "/static/dom.js";
import { arePointsEqual, connectLinesAt, countEnds, findNearestLine, findSnapTarget, removeDegenerateParts, roundPoint, splitLine } from "/static/polylines.js";
import { formatPath, measureDistance } from "/static/viewer.js";

export const ICON_PATH = "M2 7c6 0 9 2 20 1M9 2c0 8 1 13-2 20M8.8 15c5 0 8 2 13 6M18 8.3V2";

const COLORS = { Road: "#ffe100", "Low confidence": "#ff46c8", Junction: "#00e6ff" };
const EXISTING_COLOR = "#ff5a1e";
const SNAP_RADIUS = 12; // screen pixels
const INSTRUCTIONS = {
  Move: "Click a line, then drag it or one of its points. Connected lines follow, and a dropped point snaps to a nearby line.",
  Draw: "Click each point, and click the last one again to finish. Points snap to nearby lines. Escape cancels.",
  Split: "Click a line to split it there.",
  Delete: "Click a line to delete it. Split it first to delete only a part.",
};
let mode = "Move"; // persists across scenes

export function createEditor({ viewer, view, isEditable, saveCorrection, signal }) {
  if (view.result.status !== "ok") return {};
  let roads = (view.result.corrected && view.correction?.roads) || view.roads;
  let draftPoints = [];
  const createPath = (stroke, width) => createSvgElement("path", { stroke, "stroke-width": width });
  const paths = {
    existing: setAttributes(createPath(EXISTING_COLOR, 7), { d: view.existing?.map(formatPath).join(""), opacity: 0.7 }),
    casing: createPath("#000a", 4.5),
    confident: createPath(COLORS.Road, 2.2),
    uncertain: createPath(COLORS["Low confidence"], 2.2),
    splits: createPath("#fff", 6),
    junctions: createPath(COLORS.Junction, 7),
    draft: createPath("#fff", 2.5),
    snap: createPath("#fffa", 14),
  };
  const selectionLayer = createSvgElement("g");
  const network = viewer.overlay.appendChild(createSvgElement("g", {}, Object.values(paths), selectionLayer));

  const getSnapRadius = () => SNAP_RADIUS / viewer.scale;
  const clampPoint = (point) => roundPoint(point.map((value, axis) => Math.min(Math.max(value, 0), [view.width, view.height][axis])));
  const snapPoint = (point, lines = roads) => findSnapTarget(lines, point, getSnapRadius())?.point ?? clampPoint(point);
  const formatDots = (points) => points.map((point) => `M${point}h0`).join("");

  function renderNetwork() {
    const formatRoads = (isUncertain) => roads.filter((road) => road.confidence < view.min_confidence === isUncertain).map((road) => formatPath(road.points)).join("");
    const [confident, uncertain] = [false, true].map(formatRoads);
    const ends = [...countEnds(roads)];
    const formatNodes = (matchesDegree) => formatDots(ends.filter(([, degree]) => matchesDegree(degree)).map(([key]) => key));
    const data = { casing: confident + uncertain, confident, uncertain, splits: formatNodes((degree) => degree === 2), junctions: formatNodes((degree) => degree > 2) };
    for (const [name, d] of Object.entries(data)) setAttributes(paths[name], { d });
  }

  function renderDraft(cursor) {
    const points = cursor && draftPoints.length ? [...draftPoints, cursor] : draftPoints;
    setAttributes(paths.draft, { d: points.length ? `${formatPath(points)}h0` : null });
    setAttributes(paths.snap, { d: cursor ? formatDots([cursor]) : null });
    finishButton.disabled = draftPoints.length < 2;
  }

  function commitRoads() {
    roads = removeDegenerateParts(roads);
    renderNetwork();
    saveCorrection({ roads });
  }

  function finishDraft() {
    const points = draftPoints;
    draftPoints = [];
    renderDraft();
    if (points.length < 2) return;
    // The new line is split only at points that it shares with another.
    const sharedPoints = points.filter((point) => findSnapTarget(roads, point, 0.02));
    roads.push({ points, confidence: 1 });
    for (const point of sharedPoints) connectLinesAt(roads, point);
    commitRoads();
  }

  /** Moves a vertex. An end takes along the ends of the lines that are connected to it. */
  function moveVertices(vertices, newPoints) {
    for (const [position, references] of vertices.entries()) {
      for (const [line, index] of references) line.points[index] = newPoints[position];
    }
    renderNetwork();
  }

  function listVertexReferences(road, index) {
    if (index > 0 && index < road.points.length - 1) return [[road, index]];
    return roads.flatMap((line) => [0, line.points.length - 1].filter((end) => arePointsEqual(line.points[end], road.points[index])).map((end) => [line, end]));
  }

  function selectRoad(road) {
    if (!road) return setChildren(selectionLayer);
    const vertices = road.points.map((_, index) => listVertexReferences(road, index));
    const renderSelection = () => {
      setAttributes(line, { d: formatPath(road.points) });
      handles.forEach((handle, index) => setAttributes(handle, { cx: road.points[index][0], cy: road.points[index][1] }));
    };
    const finishMove = (snappedPoint) => {
      if (snappedPoint) connectLinesAt(roads, snappedPoint);
      commitRoads();
      if (roads.includes(road) && road.points.length === handles.length && !snappedPoint) return;
      selectRoad(roads.includes(road) ? road : null);
      viewer.element.focus({ preventScroll: true });
    };
    const line = viewer.makeDraggable(
      createSvgElement("path", { stroke: "#fff6", "stroke-width": 12, role: "button", "aria-label": "Selected line: move it with the arrow keys" }),
      {
        getPoint: () => road.points[0],
        onMove: ([x, y]) => {
          const [startX, startY] = road.points[0];
          const movedPoints = road.points.map((point) => roundPoint([point[0] + x - startX, point[1] + y - startY]));
          moveVertices(vertices, movedPoints);
          renderSelection();
        },
        onEnd: () => {
          moveVertices(vertices, road.points.map(clampPoint));
          renderSelection();
          finishMove();
        },
      });
    const handles = road.points.map((_, index) => {
      let snappedPoint;
      const attributes = { class: "handle", r: 7, style: { "--radius": "7px" }, role: "button", "aria-label": `Point ${index + 1}: move it with the arrow keys` };
      return viewer.makeDraggable(createSvgElement("circle", attributes), {
        getPoint: () => road.points[index],
        onMove: (point, event) => {
          // A key's step snaps only if it reaches the line, or the point could never leave one.
          const radius = event.key ? 0.75 : getSnapRadius();
          const otherRoads = roads.filter((other) => !vertices[index].some(([connected]) => connected === other));
          snappedPoint = event.altKey ? null : findSnapTarget(otherRoads, point, radius)?.point;
          moveVertices([vertices[index]], [snappedPoint ?? clampPoint(point)]);
          renderSelection();
        },
        onEnd: () => finishMove(snappedPoint),
      });
    });
    setChildren(selectionLayer, line, handles);
    renderSelection();
  }

  const tools = {
    Move: (point) => selectRoad(findNearestLine(roads, point, getSnapRadius())),
    Draw(point, isDoubleClick) {
      const isLastPoint = draftPoints.length && measureDistance(snapPoint(point), draftPoints.at(-1)) < getSnapRadius() / 3;
      if (isLastPoint || isDoubleClick) return draftPoints.length > 1 && finishDraft();
      draftPoints.push(snapPoint(point));
      renderDraft();
    },
    Split(point, isDoubleClick) {
      if (isDoubleClick) return;
      const target = findSnapTarget(roads, point, getSnapRadius());
      if (target && splitLine(roads, target)) commitRoads();
      else showHint(target ? "The line already ends there. Zoom in to split it nearby." : "There is no line there.");
    },
    Delete(point, isDoubleClick) {
      if (isDoubleClick) return;
      const road = findNearestLine(roads, point, getSnapRadius());
      if (!road) return showHint("There is no line there.");
      roads.splice(roads.indexOf(road), 1);
      commitRoads();
    },
  };

  function setMode(newMode) {
    mode = newMode;
    draftPoints = [];
    renderDraft();
    selectRoad(null);
    instructions.textContent = `${INSTRUCTIONS[mode]} Enter clicks the center of the image.`;
    finishButton.hidden = mode !== "Draw";
  }

  const legend = createLegend({ ...COLORS, ...(view.existing && { "Your map": EXISTING_COLOR }) });
  const instructions = createCaption();
  const finishButton = createButton("Finish line", finishDraft);
  const visibilityButton = createButton("Hide lines", () => {
    visibilityButton.ariaPressed = network.toggleAttribute("hidden");
  }, { "aria-pressed": false });
  renderNetwork();
  if (!isEditable) return { tools: visibilityButton, footer: legend };
  setMode(mode);
  viewer.addEventListener("pick", ({ point, isDoubleClick }) => network.hasAttribute("hidden") || tools[mode](point, isDoubleClick), { signal });
  viewer.element.addEventListener("pointermove", (event) => mode === "Draw" && renderDraft(snapPoint(viewer.getEventPoint(event))), { signal });
  viewer.element.addEventListener("pointerleave", () => renderDraft(), { signal });
  addEventListener("keydown", (event) => event.key === "Escape" && setMode(mode), { signal });
  return {
    tools: [finishButton, createModeButtons(Object.keys(tools), mode, setMode), visibilityButton],
    footer: [legend, instructions],
  };
}
