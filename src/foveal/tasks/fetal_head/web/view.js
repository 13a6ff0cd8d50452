// The ellipse and its calipers over the scan. Dragging a handle corrects the measurement.
import { createButton, createCaption, createElement, createLegend, createSvgElement, setAttributes } from "/static/dom.js";
import { formatPath, measureDistance } from "/static/viewer.js";

export const ICON_PATH = "M2 12a10 7.5 0 1 0 20 0a10 7.5 0 1 0-20 0M6 12h12M12 8v8";
export const FIELD_LABELS = { ga_days: "Gestational age" };
export const FIELD_FORMATTERS = { ga_days: (days) => `${Math.floor(Math.round(days) / 7)}w${Math.round(days) % 7}d` };

const COLORS = { Head: "#00c8ff", Symphysis: "#ff82c8", Angle: "#ffd200" };
const HANDLE_NAMES = ["Center", "Major axis, first end", "Minor axis, first end", "Major axis, second end", "Minor axis, second end"];
const MIN_AXIS_LENGTH = 8;

export function createEditor({ viewer, view, isEditable, saveCorrection }) {
  const { result } = view;
  // Integer coordinates are the centers of pixels.
  const layer = viewer.overlay.appendChild(createSvgElement("g", { transform: "translate(0.5 0.5)" }));
  if (view.outlines) {
    layer.append(...view.outlines.map((lines, index) => createSvgElement("path", { d: lines.map(formatPath).join(""), stroke: Object.values(COLORS)[index] })));
    if (result.aop_points) layer.append(createSvgElement("path", { d: formatPath(Object.values(result.aop_points)), stroke: COLORS.Angle }));
    return { tools: createLegend(COLORS) };
  }

  let ellipse = result.ellipse;
  let isEllipseConfirmed = Boolean(view.correction?.ellipse); // Typing a pixel size confirms nothing.
  let pixelSize = view.correction?.pixel_size ?? null;
  const buildCorrection = () => ({ ellipse: isEllipseConfirmed ? ellipse : null, pixel_size: pixelSize });
  const confirmEllipse = () => {
    isEllipseConfirmed = true;
    return buildCorrection();
  };

  const outline = createSvgElement("ellipse", { stroke: COLORS.Head });
  const calipers = createSvgElement("path", { stroke: COLORS.Angle, "stroke-dasharray": "6 4" });
  const handles = (isEditable ? HANDLE_NAMES : []).map((name, index) => viewer.makeDraggable(
    createSvgElement("circle", { class: "handle", r: 10, role: "button", "aria-label": `${name}: move it with the arrow keys` }),
    {
      getPoint: () => getHandlePoint(ellipse, index),
      onMove: (point) => {
        ellipse = moveHandle(ellipse, index, point);
        renderEllipse();
      },
      onEnd: () => saveCorrection(confirmEllipse()),
    }));

  function renderEllipse() {
    if (!layer.firstChild) layer.append(outline, calipers, ...handles);
    const { x, y, major, minor, angle } = ellipse;
    const ends = computeCaliperEnds(ellipse, view.aspect);
    setAttributes(outline, { rx: major / 2, ry: minor / 2, transform: `translate(${x} ${y}) rotate(${angle})` });
    setAttributes(calipers, { d: formatPath([ends[0], ends[2]]) + formatPath([ends[1], ends[3]]) });
    for (const [index, handle] of handles.entries()) {
      const [cx, cy] = getHandlePoint(ellipse, index);
      setAttributes(handle, { cx, cy });
    }
  }

  if (ellipse) renderEllipse();
  if (!isEditable) return {};

  const pixelSizeInput = createElement("input", {
    type: "number", step: "any", min: 0, name: "pixel_size", value: pixelSize, placeholder: pixelSize ? null : result.pixel_width_mm,
    onchange: () => {
      pixelSize = pixelSizeInput.value ? Number(pixelSizeInput.value) : null;
      saveCorrection(buildCorrection());
    },
  });
  const drawButton = createButton("Draw an ellipse", () => {
    const major = 0.6 * Math.min(view.width, view.height);
    ellipse = { x: view.width / 2, y: view.height / 2, major, minor: 0.8 * major, angle: 0 };
    drawButton.hidden = true;
    renderEllipse();
    handles[0].focus();
  }, { hidden: Boolean(ellipse) });
  return {
    tools: [drawButton, createElement("label", { class: "setting", hidden: Boolean(result.scale_source?.startsWith("dicom")) }, "Pixel size, mm", pixelSizeInput)],
    footer: createCaption("Drag the rings to the skull's outer edge, and the measurements follow."),
    getAcceptedCorrection: () => (ellipse ? confirmEllipse() : undefined),
    getResetCorrection: () => (isEllipseConfirmed && pixelSize ? { ellipse: null, pixel_size: pixelSize } : null),
  };
}

function getEllipsePoint({ x, y, major, minor, angle }, parameter) {
  const u = (major / 2) * Math.cos(parameter);
  const v = (minor / 2) * Math.sin(parameter);
  const radians = (angle * Math.PI) / 180;
  return [x + u * Math.cos(radians) - v * Math.sin(radians), y + u * Math.sin(radians) + v * Math.cos(radians)];
}

/** Index 0 is the center, and 1 to 4 are the ends of the axes. */
function getHandlePoint(ellipse, index) {
  return index ? getEllipsePoint(ellipse, ((index - 1) * Math.PI) / 2) : [ellipse.x, ellipse.y];
}

/** Returns the ends of the head's axes, which differ from the ellipse's if pixels are not square. */
function computeCaliperEnds(ellipse, aspect) {
  const [u, v] = [1, 2].map((index) => getHandlePoint(ellipse, index)).map(([x, y]) => [x - ellipse.x, (y - ellipse.y) * aspect]);
  const dotProduct = (first, second) => first[0] * second[0] + first[1] * second[1];
  const startParameter = Math.atan2(2 * dotProduct(u, v), dotProduct(u, u) - dotProduct(v, v)) / 2;
  return [0, 1, 2, 3].map((quadrant) => getEllipsePoint(ellipse, startParameter + (quadrant * Math.PI) / 2));
}

/** Returns the ellipse with one handle at the point. The opposite end of its axis stays fixed. */
function moveHandle(ellipse, index, [x, y]) {
  if (!index) return { ...ellipse, x, y };
  const [fixedX, fixedY] = getHandlePoint(ellipse, index + 2);
  const length = measureDistance([x, y], [fixedX, fixedY]);
  if (length < MIN_AXIS_LENGTH) return ellipse;
  const angle = (Math.atan2(y - fixedY, x - fixedX) * 180) / Math.PI - (index - 1) * 90;
  return { ...ellipse, x: (x + fixedX) / 2, y: (y + fixedY) / 2, angle, [index % 2 ? "major" : "minor"]: length };
}
