// The view of the restoration tasks: the image before and after, on either side of a divider.
import { createCaption, createElement, setAttributes, setChildren } from "./dom.js";
import { ARROW_DIRECTIONS } from "./viewer.js";

const KEY_STEP_PERCENT = 5;
let dividerPercent = 50; // persists across results and reruns

export function createEditor({ viewer, view, signal }) {
  const divider = createElement("div", {
    class: "divider draggable", tabindex: 0, role: "slider", "aria-label": "Divider between before and after",
    onkeydown: (event) => {
      const direction = ARROW_DIRECTIONS[event.key];
      if (!direction) return;
      event.preventDefault();
      moveDivider(dividerPercent + KEY_STEP_PERCENT * (direction[0] || -direction[1]));
    },
    onpointerdown: (event) => divider.setPointerCapture(event.pointerId),
    onpointermove: (event) => {
      if (!divider.hasPointerCapture(event.pointerId)) return;
      const { left, width } = viewer.element.getBoundingClientRect();
      moveDivider((100 * (event.clientX - left)) / width);
    },
  });

  function moveDivider(percent) {
    dividerPercent = Math.min(Math.max(percent, 0), 100);
    setAttributes(divider, { "aria-valuenow": Math.round(dividerPercent), style: { left: `${dividerPercent}%` } });
    viewer.clipImage("before", dividerPercent / 100);
  }

  L.DomEvent.disableClickPropagation(divider);
  setChildren(viewer.decorations, divider,
    createElement("span", { class: "image-label", style: { left: "8px" } }, "Before"),
    createElement("span", { class: "image-label", style: { right: "8px" } }, "After"));
  moveDivider(dividerPercent);
  viewer.addEventListener("viewchange", () => moveDivider(dividerPercent), { signal });
  return { footer: view.pages > 1 && createCaption(`This is the first of ${view.pages} pages.`) };
}
