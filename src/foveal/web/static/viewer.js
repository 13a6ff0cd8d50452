// A tiled image to zoom and pan, on Leaflet, with an SVG overlay. Points are [x, y] in the view's pixels.
import { createButton, createElement, createRow, createSvgElement, setAttributes } from "./dom.js";

export const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
export const formatPath = (points) => `M${points.join("L")}`;
export const measureDistance = (first, second) => Math.hypot(first[0] - second[0], first[1] - second[1]);

// Leaflet shows the tile level nearest to its zoom. Drawing tiles at half size means that a
// downsampled level is never enlarged.
const SCALE_AT_ZOOM_0 = 0.5;
const IMAGE_CRS = { ...L.CRS.Simple, transformation: L.transformation(SCALE_AT_ZOOM_0, 0, SCALE_AT_ZOOM_0, 0) };
const MAX_SCALE = 32;
const PIXELATED_FROM_SCALE = 4;
const ZOOM_FACTOR = 1.5;
const INSTANT = { animate: false };

const toLatLng = ([x, y]) => L.latLng(y, x);
const toPoint = ({ lat, lng }) => [lng, lat];
const toZoom = (scale) => Math.log2(scale / SCALE_AT_ZOOM_0);

/** Dispatches "viewchange", and "pick" with a `point` for a click or for Enter at the crosshair. */
export class Viewer extends EventTarget {
  #map;
  #layers = new Map();
  #size;
  #isFitted = true;
  #resizeObserver;

  constructor() {
    super();
    this.overlay = createSvgElement("g");
    this.decorations = createElement("div", { class: "viewer-decorations" });
    this.element = createElement("div", {
      class: "viewer", tabindex: 0, role: "group",
      "aria-label": "Image. Plus and minus zoom, the arrow keys pan, zero fits it, and Enter clicks its center.",
      onkeydown: (event) => this.#handleKey(event),
    });
    this.controls = createRow(
      createButton("−", () => this.#multiplyScale(1 / ZOOM_FACTOR), { "aria-label": "Zoom out" }),
      createButton("+", () => this.#multiplyScale(ZOOM_FACTOR), { "aria-label": "Zoom in" }),
      createButton("Fit", () => this.fitImage()),
      createButton("1:1", () => this.#multiplyScale(1 / this.scale), { "aria-label": "Actual size" }));
  }

  /** Screen pixels per view pixel. */
  get scale() {
    return SCALE_AT_ZOOM_0 * 2 ** this.#map.getZoom();
  }

  get centerPoint() {
    return toPoint(this.#map.containerPointToLatLng(this.#map.getSize().divideBy(2)));
  }

  /** Shows the view's images. With `keepViewport`, the same region stays visible. */
  loadView(view, keepViewport) {
    const previous = this.#map && keepViewport && !this.#isFitted && { center: this.centerPoint, scale: this.scale, factor: view.width / this.#size[0] };
    this.#size = [view.width, view.height];
    if (!this.#map) this.#createMap();
    for (const layer of this.#layers.values()) layer.remove();
    this.#map.invalidateSize(INSTANT);
    this.fitImage();
    if (previous) this.setViewport(previous.center.map((value) => value * previous.factor), previous.scale / previous.factor);
    this.#layers = new Map(Object.keys(view.pictures).map((name) => [name, this.#addLayer(view, name)]));
  }

  disposeMap() {
    this.#resizeObserver?.disconnect();
    this.#map?.remove();
  }

  fitImage() {
    const { x: width, y: height } = this.#map.getSize();
    if (!width) return;
    const scale = Math.min(width / this.#size[0], height / this.#size[1]);
    Object.assign(this.#map.options, { minZoom: toZoom(Math.min(scale, 1)), maxZoom: toZoom(Math.max(scale, MAX_SCALE)) });
    this.setViewport(this.#size.map((length) => length / 2), scale);
    this.#isFitted = true;
  }

  setViewport(center, scale = this.scale) {
    const clamped = center.map((value, axis) => Math.min(Math.max(value, 0), this.#size[axis]));
    this.#map.setView(toLatLng(clamped), toZoom(scale), INSTANT);
  }

  getEventPoint(event) {
    return toPoint(this.#map.mouseEventToLatLng(event));
  }

  /** Hides the named image to the right of `fraction` of the viewer's width. */
  clipImage(name, fraction) {
    const size = this.#map.getSize();
    const { x: left, y: top } = this.#map.containerPointToLayerPoint([0, 0]);
    const right = left + fraction * size.x;
    const bottom = top + size.y;
    this.#layers.get(name).getContainer().style.clipPath = `polygon(${left}px ${top}px, ${right}px ${top}px, ${right}px ${bottom}px, ${left}px ${bottom}px)`;
  }

  /**
   * Lets the pointer and the arrow keys move `element` without panning the image.
   * `onMove` receives the point that `getPoint` returned at the start, plus the displacement.
   */
  makeDraggable(element, { getPoint, onMove, onEnd }) {
    let grabOffset;
    let hasMoved = false;
    const finishMove = () => {
      if (!hasMoved) return;
      hasMoved = false;
      onEnd();
    };
    L.DomEvent.disableClickPropagation(element);
    element.classList.add("draggable");
    return setAttributes(element, {
      tabindex: 0,
      onpointerdown: (event) => {
        event.stopPropagation();
        const pointer = this.getEventPoint(event);
        grabOffset = getPoint().map((value, axis) => value - pointer[axis]);
        element.setPointerCapture(event.pointerId);
      },
      onpointermove: (event) => {
        if (!element.hasPointerCapture(event.pointerId)) return;
        const point = this.getEventPoint(event).map((value, axis) => value + grabOffset[axis]);
        if (!hasMoved && measureDistance(point, getPoint()) * this.scale < 1) return;
        hasMoved = true;
        onMove(point, event);
      },
      onlostpointercapture: finishMove,
      onkeydown: (event) => {
        const direction = ARROW_DIRECTIONS[event.key];
        if (!direction) return;
        event.preventDefault();
        hasMoved = true;
        onMove(getPoint().map((value, axis) => value + direction[axis] * (event.shiftKey ? 10 : 1)), event);
      },
      onkeyup: (event) => ARROW_DIRECTIONS[event.key] && finishMove(),
    });
  }

  #createMap() {
    const map = L.map(this.element, {
      crs: IMAGE_CRS, zoomSnap: 0, wheelPxPerZoomLevel: 100, keyboard: false, doubleClickZoom: false, boxZoom: false,
      zoomControl: false, attributionControl: false, zoomAnimation: false, fadeAnimation: false, inertia: false,
      bounceAtZoomLimits: false, trackResize: false,
    });
    this.#map = map;
    map.setView([0, 0], 0);
    this.element.append(createSvgElement("svg", { class: "viewer-overlay" }, this.overlay), this.decorations, createElement("span", { class: "crosshair" }));
    // One finger scrolls the page, and two pan and zoom the image.
    this.element.addEventListener("pointerdown", (event) => (event.pointerType === "touch" ? map.dragging.disable() : map.dragging.enable()), true);
    map.on("move zoom", () => this.#handleViewChange());
    map.on("click", (event) => this.#dispatchPick(toPoint(event.latlng), event.originalEvent.detail > 1));
    this.#resizeObserver = new ResizeObserver(() => {
      const wasFitted = this.#isFitted;
      map.invalidateSize(INSTANT);
      if (wasFitted) this.fitImage();
    });
    this.#resizeObserver.observe(this.element);
  }

  #addLayer(view, name) {
    const pixelSize = view.width / view.image_sizes[name][0];
    const tileScale = pixelSize * SCALE_AT_ZOOM_0;
    const layer = L.tileLayer(`${view.pictures[name]}/tiles/{level}/{x}/{y}?revision=${view.result.revision}`, {
      level: ({ z }) => -z, tileSize: view.tile_size * tileScale, minZoom: -24, maxZoom: 24, maxNativeZoom: 0,
      bounds: [[0, 0], toLatLng(this.#size)], zIndex: name === "before" ? 2 : 1,
      // A smaller image is interpolated, as any viewer would do, so that a comparison is fair.
      className: `image-${name} ${pixelSize === 1 ? "native-size" : ""}`,
    });
    // Tiles at the edges are smaller than the rest. An overlap of a screen pixel hides the seams.
    const formatLength = (pixelCount) => `calc(${pixelCount * tileScale}px + min(1px, ${SCALE_AT_ZOOM_0}px / var(--scale)))`;
    layer.on("tileload", ({ tile }) => setAttributes(tile, { style: { width: formatLength(tile.naturalWidth), height: formatLength(tile.naturalHeight) } }));
    return layer.addTo(this.#map);
  }

  #handleViewChange() {
    const { x, y } = this.#map.latLngToContainerPoint([0, 0]);
    this.#isFitted = false;
    setAttributes(this.overlay, { transform: `translate(${x} ${y}) scale(${this.scale})` });
    this.element.style.setProperty("--scale", this.scale);
    this.element.classList.toggle("pixelated", this.scale >= PIXELATED_FROM_SCALE);
    this.dispatchEvent(new Event("viewchange"));
  }

  #multiplyScale(factor) {
    this.setViewport(this.centerPoint, this.scale * factor);
  }

  #dispatchPick(point, isDoubleClick) {
    this.dispatchEvent(Object.assign(new Event("pick"), { point, isDoubleClick }));
  }

  #handleKey(event) {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    const direction = ARROW_DIRECTIONS[event.key];
    const distance = (event.shiftKey ? 6 : 60) / this.scale;
    if (direction) this.setViewport(this.centerPoint.map((value, axis) => value + direction[axis] * distance));
    else if (["+", "=", "-"].includes(event.key)) this.#multiplyScale(event.key === "-" ? 1 / ZOOM_FACTOR : ZOOM_FACTOR);
    else if (event.key === "0") this.fitImage();
    else if (event.key === "Enter" && event.target === this.element) this.#dispatchPick(this.centerPoint, false);
    else return;
    event.preventDefault();
  }
}
