// A gallery of the objects in a group of results, to accept or reject by key.
//
// A task's view.js enables it by exporting `GALLERY`: a `title`, the `imageName` to crop, labels for
// both decisions, and `buildCorrection(view, item, isAccepted)`.
import { fetchJson, showError } from "./api.js";
import { createButton, createCaption, createElement, createRow, setAttributes, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { ARROW_DIRECTIONS } from "./viewer.js";

const PAGE_SIZE = 48;
const CROP_MARGIN_FACTOR = 1.6;

export async function openGallery(runUrl, index, config, edits, onClose) {
  const dialog = createElement("dialog", { id: "gallery", class: "card", "aria-label": config.title, onkeydown: handleKey });
  const grid = createElement("div", { class: "gallery-grid" });
  const progress = createElement("p", { role: "status" });
  const errorMessage = createElement("p", { class: "notice error", role: "alert", hidden: true });
  const pageButtons = [["Previous page", -PAGE_SIZE], ["Next page", PAGE_SIZE]].map(([label, offset]) =>
    createButton(label, () => selectItem(position - (position % PAGE_SIZE) + offset)));
  let items = [];
  let position = 0;
  let pageStart = null;

  async function loadItems() {
    await edits.waitUntilSaved();
    items = await fetchJson(`${runUrl}/results/${index}/gallery`);
    pageStart = null;
  }

  function createTile(item, itemPosition) {
    const [x, y, width, height] = item.box;
    const size = Math.min(Math.ceil(CROP_MARGIN_FACTOR * Math.max(width, height)), 2048);
    const query = new URLSearchParams({ left: Math.round(x + (width - size) / 2), top: Math.round(y + (height - size) / 2), size, revision: item.revision });
    const image = createElement("img", { src: `${runUrl}/results/${item.index}/pictures/${config.imageName}/crop?${query}`, alt: "", loading: "lazy" });
    const content = [image, createElement("span"), createElement("small", { class: "muted" }, item.input)];
    return createButton(content, () => selectItem(itemPosition), { title: item.input });
  }

  function selectItem(newPosition) {
    position = Math.min(Math.max(newPosition, 0), Math.max(items.length - 1, 0));
    if (pageStart !== position - (position % PAGE_SIZE)) {
      pageStart = position - (position % PAGE_SIZE);
      setChildren(grid, items.slice(pageStart, pageStart + PAGE_SIZE).map((item, offset) => createTile(item, pageStart + offset)));
    }
    for (const [offset, tile] of [...grid.children].entries()) {
      const { accepted, decided } = items[pageStart + offset];
      const isSelected = pageStart + offset === position;
      setAttributes(tile, { "aria-current": isSelected || null, tabindex: isSelected ? 0 : -1, "data-accepted": String(accepted), "data-decided": String(decided) });
      tile.children[1].textContent = `${accepted ? config.acceptedLabel : config.rejectedLabel}${decided ? " ✓" : "?"}`;
    }
    for (const button of pageButtons) button.hidden = items.length <= PAGE_SIZE;
    grid.children[position - pageStart]?.focus();
    renderProgress();
  }

  function renderProgress() {
    const decidedCount = items.filter((item) => item.decided).length;
    const text = items.length ? `${decidedCount.toLocaleString("en")} of ${formatCount(items.length, "cell")} decided.` : "The model suspects none.";
    progress.textContent = edits.pendingCount ? `${text} Saving…` : text;
  }

  function showFailure(error) {
    setAttributes(errorMessage, { hidden: false }).textContent = error.message;
    showError(error);
  }

  function decideItem(isAccepted) {
    const item = items[position];
    if (!item) return;
    const itemPosition = position;
    const previous = { accepted: item.accepted, decided: item.decided };
    Object.assign(item, { accepted: isAccepted, decided: true });
    edits.saveDerivedEdit(item.index, (view) => config.buildCorrection(view, item, isAccepted)).catch((error) => {
      Object.assign(item, previous);
      selectItem(itemPosition);
      showFailure(error);
    });
    selectItem(position + 1);
  }

  async function replayStep(isRedo) {
    const previousItems = items;
    await (isRedo ? edits.redoStep() : edits.undoStep());
    await loadItems();
    const changedPosition = items.findIndex(({ accepted, decided }, at) => accepted !== previousItems[at]?.accepted || decided !== previousItems[at].decided);
    selectItem(changedPosition < 0 ? position : changedPosition);
  }

  function handleKey(event) {
    const key = event.key.toLowerCase();
    const direction = ARROW_DIRECTIONS[event.key];
    if (event.ctrlKey || event.metaKey) {
      if (key !== "z" && key !== "y") return;
      replayStep(key === "y" || event.shiftKey).catch(showFailure);
    } else if (direction) {
      const columnCount = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
      selectItem(position + direction[0] + direction[1] * columnCount);
    } else if (key === "a" || key === "r") decideItem(key === "a");
    else return;
    event.preventDefault();
  }

  await loadItems();
  if (document.getElementById("gallery")) return;
  edits.addEventListener("change", renderProgress);
  dialog.onclose = () => {
    edits.removeEventListener("change", renderProgress);
    dialog.remove();
    onClose();
  };
  setChildren(dialog,
    createElement("div", { class: "row space-between" }, createElement("h2", {}, config.title), createButton("Close", () => dialog.close())),
    createRow(
      createButton(`${config.acceptedLabel} (A)`, () => decideItem(true)),
      createButton(`${config.rejectedLabel} (R)`, () => decideItem(false)),
      createButton("Undo", () => replayStep(false).catch(showFailure)),
      pageButtons, progress),
    errorMessage, grid,
    createCaption("A accepts the selected cell as infected, and R rejects it. The arrow keys move, and Ctrl+Z undoes."));
  document.body.appendChild(dialog).showModal();
  selectItem(items.findIndex((item) => !item.decided));
}
