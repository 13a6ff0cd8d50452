// One result: its image, its task's editor, and its metrics and warnings.
//
// A task's view.js exports `createEditor({viewer, view, isEditable, saveCorrection, signal})`. It
// draws on `viewer.overlay`, and returns any of: `tools` and `footer` elements,
// `getAcceptedCorrection()` for "It looks right", and `getResetCorrection()` for a reset.
import { downloadFile, fetchJson, reportErrors, showError } from "./api.js";
import { createButton, createElement, createRow, openConfirmation, setAttributes, setChildren } from "./dom.js";
import { createBadge, createMetricList, formatSentence } from "./format.js";
import { Viewer } from "./viewer.js";

export class ResultPanel {
  result = null; // as last saved
  #task;
  #edits;
  #onSaved;
  #view = null; // as last saved
  #editor = {};
  #isEditable = false;
  #editorController = new AbortController();
  #loadCount = 0;
  #viewer = new Viewer();
  #title = createElement("h3");
  #badge = createElement("span");
  #saveStatus = createElement("span", { id: "save-status", class: "muted small", role: "status" });
  #tools = createRow();
  #footer = createElement("div", { class: "stack" });
  #details = createElement("div", { class: "stack", "aria-live": "polite" });
  #acceptButton = createButton("It looks right", () => this.acceptResult(), { title: "A accepts it and opens the next" });
  #unreviewButton = createButton("Mark as not reviewed", () => this.#saveChanges({ reviewed: false }).then(() => this.#acceptButton.focus()));
  #resetButton = createButton("Remove corrections", () => this.#confirmReset());
  #downloadButton = createButton("Download", reportErrors(() => this.#downloadResult()));
  #imageSection;

  constructor(task, edits, navigation, onSaved, signal) {
    this.#task = task;
    this.#edits = edits;
    this.#onSaved = onSaved;
    this.#imageSection = createElement("div", { class: "stack" },
      this.#viewer.element, createElement("div", { class: "row space-between" }, this.#viewer.controls, this.#tools), this.#footer);
    // Nothing above the image changes height, so that it cannot move during a drag.
    this.element = createElement("section", { id: "result", class: "card stack", "aria-label": "Selected result", hidden: true },
      createElement("div", { class: "result-header" },
        createElement("div", { class: "result-title" }, this.#title, this.#badge, this.#saveStatus), navigation),
      createElement("div", { class: "result-columns" }, this.#imageSection,
        createElement("div", { class: "stack" }, createRow(this.#acceptButton, this.#downloadButton), this.#details, createRow(this.#unreviewButton, this.#resetButton))));
    edits.addEventListener("change", () => this.#renderSaveStatus(), { signal });
    signal.addEventListener("abort", () => {
      this.#loadCount++;
      this.#editorController.abort();
      this.#viewer.disposeMap();
    });
  }

  /** Loads and shows a result. If several calls overlap, only the last one takes effect. */
  async loadResult(url, isEditable) {
    const loadNumber = ++this.#loadCount;
    this.element.ariaBusy = true;
    let view;
    let viewError;
    try {
      do {
        await this.#edits.waitUntilSaved();
        view = await fetchJson(`${url}/view`).catch(async (error) => {
          viewError = error;
          return { result: await fetchJson(url), correction: null };
        });
      } while (this.#edits.pendingCount);
    } finally {
      if (loadNumber === this.#loadCount) this.element.ariaBusy = null;
    }
    if (loadNumber !== this.#loadCount) return;
    const isSameResult = view.result.url === this.result?.url;
    this.#edits.trackView(view);
    this.#isEditable = isEditable;
    this.result = view.result;
    this.#view = view.pictures ? view : null;
    this.element.hidden = false;
    this.#imageSection.hidden = !this.#view;
    this.#renderResult(view.result.status === "error" ? null : viewError);
    this.#editorController.abort();
    if (this.#view) this.#viewer.loadView(view, isSameResult);
    this.#renderEditor();
  }

  /** Marks the result as reviewed. Resolves to whether that was saved. */
  async acceptResult() {
    if (!this.result || this.#acceptButton.disabled || this.element.ariaBusy) return false;
    if (this.result.reviewed && !this.#edits.pendingCount) return true;
    return this.#saveChanges({ correction: this.#editor.getAcceptedCorrection?.(), reviewed: true });
  }

  async #saveChanges(changes) {
    if (this.element.ariaBusy) return false; // The shapes are about to be replaced.
    const { index, url } = this.result;
    showError(null);
    try {
      const result = await this.#edits.saveEdit(index, changes);
      if (!result) return false;
      if (this.result.url === url) {
        this.result = result;
        if (this.#view) this.#view = { ...this.#view, result, correction: changes.correction ?? this.#view.correction };
        this.#renderResult();
      }
      this.#onSaved(result);
      return true;
    } catch (error) {
      showError(error);
      if (this.result.url === url) {
        this.#renderEditor(); // What is drawn must be what is saved, even if the server is unreachable.
        if (error.status) await this.loadResult(url, this.#isEditable).catch(() => {});
      }
      return false;
    }
  }

  #renderEditor() {
    const hadFocus = this.#imageSection.contains(document.activeElement);
    this.#editorController.abort();
    this.#editorController = new AbortController();
    this.#viewer.overlay.replaceChildren();
    this.#viewer.decorations.replaceChildren();
    this.#editor = !this.#view ? {} : this.#task.module.createEditor({
      viewer: this.#viewer,
      view: structuredClone(this.#view),
      isEditable: this.#isEditable,
      saveCorrection: (correction) => this.#saveChanges({ correction: structuredClone(correction) }),
      signal: this.#editorController.signal,
    });
    setChildren(this.#tools, this.#editor.tools);
    setChildren(this.#footer, this.#editor.footer);
    if (hadFocus && !this.#imageSection.contains(document.activeElement)) this.#viewer.element.focus({ preventScroll: true });
  }

  #renderResult(viewError) {
    const { result } = this;
    const { FIELD_LABELS, FIELD_FORMATTERS } = this.#task.module;
    const createNotice = (text, severity) => createElement("p", { class: `notice ${severity}` }, formatSentence(text));
    setAttributes(this.#title, { title: result.input }).textContent = result.input;
    setChildren(this.#badge, createBadge(result));
    setAttributes(this.#acceptButton, { "aria-pressed": result.reviewed, disabled: !this.#isEditable });
    this.#resetButton.hidden = !(result.corrected && this.#isEditable);
    this.#unreviewButton.hidden = !(result.reviewed && this.#isEditable);
    this.#downloadButton.hidden = result.status !== "ok";
    setChildren(this.#details,
      createMetricList({ ...this.#task.summary_fields, ...FIELD_LABELS }, result, FIELD_FORMATTERS),
      viewError && createNotice(`The image cannot be shown. ${viewError.message}`, "error"),
      result.status !== "ok" && result.message && createNotice(result.message, result.status === "error" ? "error" : "warning"),
      result.warnings.map((warning) => createNotice(warning, "warning")));
    this.#renderSaveStatus();
  }

  #renderSaveStatus() {
    this.#saveStatus.textContent = this.#edits.pendingCount ? "Saving…" : this.result?.corrected ? "Saved" : "";
  }

  #confirmReset() {
    const correction = this.#editor.getResetCorrection?.() ?? null;
    const text = `The model's result is restored${correction ? ", with the value that you typed" : ""}. You can undo this.`;
    openConfirmation("Remove this result's corrections?", text, "Remove", async () => {
      const { url } = this.result;
      if (await this.#saveChanges({ correction, reviewed: false })) await this.loadResult(url, this.#isEditable);
    });
  }

  async #downloadResult() {
    await this.#edits.waitUntilSaved();
    const { url, revision } = this.result;
    await downloadFile(`${url}/download?revision=${revision}`).catch(async (error) => {
      if (error.status === 412) await this.loadResult(url, this.#isEditable);
      throw error;
    });
  }
}
