// Outlined cells over the field. Clicking one corrects the count.
import { showHint } from "/static/api.js";
import { createCaption, createElement, createLegend, createModeButtons, createSvgElement, setAttributes } from "/static/dom.js";
import { createMetricList, formatSentence } from "/static/format.js";
import { formatPath, measureDistance } from "/static/viewer.js";

export const ICON_PATH = "M2 9a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M13 17.5a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0M7.5 8a2 2 0 1 0 4 0a2 2 0 1 0-4 0";

const COLORS = { Uninfected: "#008c6e", Infected: "#ffd600", "Truncated, not counted": "#828282" };
const MAX_LISTED_SLIDES = 50;
const CIRCLE_VERTEX_COUNT = 24;
const SLIDE_LABELS = {
  parasitaemia_percent: "Parasitemia, %", interval_low_percent: "95% from", interval_high_percent: "95% to",
  infected: "Infected", red_cells: "Red cells", parasites_per_ul: "Per µL",
};
let mode = "Change class"; // persists across fields

const isInfected = (cell) => cell.suspicion > 0.5;
const getCells = (view) => (view.result.corrected && view.correction?.cells) || view.cells;

function getCenter({ outline }) {
  return [0, 1].map((axis) => (Math.min(...outline.map((point) => point[axis])) + Math.max(...outline.map((point) => point[axis]))) / 2);
}

function containsPoint(polygon, [x, y]) {
  return polygon.reduce((isInside, [x1, y1], index) => {
    const [x0, y0] = polygon.at(index - 1);
    return y0 > y !== y1 > y && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0) ? !isInside : isInside;
  }, false);
}

/** Returns the nearest of the cells that contain the point or whose center is within `radius`. */
function findCell(cells, point, radius) {
  const getDistance = (cell) => measureDistance(getCenter(cell), point);
  return cells.filter((cell) => containsPoint(cell.outline, point) || getDistance(cell) < radius)
    .sort((first, second) => getDistance(first) - getDistance(second))[0];
}

function classifyCell(cell, isCellInfected) {
  cell.model_suspicion ??= cell.suspicion;
  return Object.assign(cell, { suspicion: Number(isCellInfected), score: 1, stage: isCellInfected ? cell.stage : null });
}

export const GALLERY = {
  title: "Suspect cells of this slide",
  imageName: "field",
  acceptedLabel: "Infected",
  rejectedLabel: "Uninfected",
  buildCorrection(view, { box: [x, y, width, height] }, isAccepted) {
    const cells = structuredClone(getCells(view));
    const center = [x + width / 2, y + height / 2];
    const cell = cells.find((candidate) => measureDistance(getCenter(candidate), center) < 2);
    if (!cell) throw new Error("That cell was removed in another tab. Open the gallery again.");
    classifyCell(cell, isAccepted);
    return { cells };
  },
};

export function createSummary({ slides = [] }, run) {
  const pooledSlides = slides.filter((slide) => slide.fields + slide.fields_left_out > 1);
  if (!pooledSlides.length && slides.length > 1) {
    const remedy = run.output_directory ? "run the command again with --slides" : "say under Settings which fields belong together";
    return createCaption(`Each field is counted on its own. For a slide's total, ${remedy}.`);
  }
  return slides.slice(0, MAX_LISTED_SLIDES).filter((slide) => slide.fields).map((slide) => createElement("div", {},
    createElement("h3", {}, `Slide ${slide.slide}`),
    createMetricList(SLIDE_LABELS, slide),
    slide.notes && createCaption(formatSentence(slide.notes))));
}

export function createEditor({ viewer, view, isEditable, saveCorrection, signal }) {
  if (view.result.status !== "ok") return {};
  const diameter = view.result.cell_diameter_px;
  const paths = new Map(); // by cell, in the order of the tables
  const buildCorrection = () => ({ cells: [...paths.keys()] });

  function renderCell(cell) {
    if (!paths.has(cell)) paths.set(cell, viewer.overlay.appendChild(createSvgElement("path", { d: `${formatPath(cell.outline)}Z` })));
    const cellClass = cell.cut ? "truncated" : isInfected(cell) ? "infected" : "uninfected";
    const stroke = Object.values(COLORS)[cell.cut ? 2 : Number(isInfected(cell))];
    setAttributes(paths.get(cell), { stroke, "data-class": cellClass, "stroke-width": cellClass === "infected" ? 3.5 : 1.5 });
  }

  // Each tool returns the reason if it changes nothing.
  const tools = {
    "Change class"(point, cell) {
      if (!cell) return "There is no outlined cell there.";
      if (cell.cut) return "That cell is truncated by the edge, so it is not counted.";
      renderCell(classifyCell(cell, !isInfected(cell)));
    },
    Add([x, y], cell) {
      if (cell) return "That cell is already outlined.";
      if (!containsPoint(view.aperture, [x, y])) return "That point is outside the illuminated field.";
      const angles = Array.from({ length: CIRCLE_VERTEX_COUNT }, (_, index) => (2 * Math.PI * index) / CIRCLE_VERTEX_COUNT);
      const clamp = (value, max) => Math.min(Math.max(value, 0), max);
      const outline = angles.map((angle) => [clamp(x + (diameter / 2) * Math.cos(angle), view.width), clamp(y + (diameter / 2) * Math.sin(angle), view.height)]);
      renderCell({ outline, suspicion: 0 });
    },
    Remove(point, cell) {
      if (!cell) return "There is no outlined cell there.";
      paths.get(cell).remove();
      paths.delete(cell);
    },
  };

  getCells(view).forEach(renderCell);
  const legend = createLegend(COLORS);
  if (!isEditable) return { footer: legend };
  viewer.addEventListener("pick", ({ point, isDoubleClick }) => {
    if (isDoubleClick) return;
    const reason = tools[mode](point, findCell([...paths.keys()], point, diameter / 2));
    showHint(reason);
    if (!reason) saveCorrection(buildCorrection());
  }, { signal });
  return {
    tools: ["A click will", createModeButtons(Object.keys(tools), mode, (newMode) => { mode = newMode; })],
    footer: [legend, createCaption("By keyboard, pan with the arrow keys (Shift for small steps), and press Enter to click the center.")],
    getAcceptedCorrection: buildCorrection,
  };
}
