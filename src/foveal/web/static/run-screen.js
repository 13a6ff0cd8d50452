// The screen of one run. It polls the run's status, and keeps its list and its result in step.
import { fetchJson, reportErrors, showError, showHint, startPolling } from "./api.js";
import { createButton, createCaption, createElement, createRow, isTextEntry, setChildren } from "./dom.js";
import { getEditHistory } from "./edit-history.js";
import { formatSentence } from "./format.js";
import { openGallery } from "./gallery.js";
import { ResultList } from "./result-list.js";
import { ResultPanel } from "./result-panel.js";
import { createRunHeader, isRunBusy } from "./run-header.js";
import { activeUploads } from "./upload.js";

const POLL_INTERVAL_MS = { min: 30, busy: 500, idle: 2000 };

export async function showRunScreen({ container, tasks, signal }, runId, initialIndex) {
  const url = `/api/runs/${runId}`;
  let run = await fetchJson(`${url}/status`, signal);
  let renderedRun = null;
  let busyIntervalMs = POLL_INTERVAL_MS.min; // grows, so that a quick run is shown at once
  const task = tasks.get(run.task);
  const edits = getEditHistory(runId);
  const list = new ResultList(url, task, selectResult);
  const header = createRunHeader(run, task, edits, () => refreshRun());
  const reviewProgress = createElement("p", { id: "review-progress", class: "muted small" });
  const summary = createElement("div", { id: "summary", class: "stack scrollable" });

  const selectAdjacent = (offset) => {
    const index = list.getAdjacentIndex(offset);
    return index === undefined ? showHint(`This is the ${offset > 0 ? "last" : "first"} result in the list.`) : selectResult(index);
  };
  const commands = {
    previous: reportErrors(() => selectAdjacent(-1)),
    next: reportErrors(() => selectAdjacent(1)),
    accept: reportErrors(async () => {
      const index = list.selectedIndex;
      // A second press during the save must not skip the next result.
      if ((await panel.acceptResult()) && index === list.selectedIndex) await selectAdjacent(1);
    }),
    undo: reportErrors(() => showReplayedStep(edits.undoStep())),
    redo: reportErrors(() => showReplayedStep(edits.redoStep())),
    gallery: reportErrors(() => task.module.GALLERY && panel.result && !isRunBusy(run)
      && openGallery(url, panel.result.index, task.module.GALLERY, edits, handleGalleryClose)),
  };
  const undoButton = createButton("Undo", commands.undo, { title: "Ctrl+Z" });
  const redoButton = createButton("Redo", commands.redo, { title: "Ctrl+Shift+Z" });
  const galleryButton = createButton(task.module.GALLERY?.title, commands.gallery, { hidden: !task.module.GALLERY, title: "G" });
  const navigation = createRow(undoButton, redoButton,
    createButton("Previous", commands.previous, { title: "P" }), createButton("Next", commands.next, { title: "N" }));
  const panel = new ResultPanel(task, edits, navigation, (result) => {
    list.updateResult(result);
    refreshRun();
  }, signal);

  async function selectResult(index) {
    if (signal.aborted) return;
    history.replaceState(null, "", `#${runId}/${index}`);
    await Promise.all([list.selectIndex(index), panel.loadResult(`${url}/results/${index}`, !isRunBusy(run))]);
  }

  /** The editor is reloaded at once, since an edit to its old shapes would revert the decisions. */
  function handleGalleryClose() {
    selectResult(list.selectedIndex).then(refreshRun).catch(showError);
  }

  async function showReplayedStep(pendingResult) {
    const result = await pendingResult;
    if (!result) return;
    await selectResult(result.index);
    await refreshRun();
  }

  function renderHistoryButtons() {
    undoButton.ariaDisabled = !edits.canUndo;
    redoButton.ariaDisabled = !edits.canRedo;
  }

  function handleKey(event) {
    if (event.defaultPrevented || event.altKey || document.querySelector("dialog[open]")) return;
    const key = event.key.toLowerCase();
    const hasModifier = event.ctrlKey || event.metaKey;
    if (isTextEntry(event.target) && !(hasModifier && panel.element.contains(event.target))) return;
    const name = hasModifier ? { z: event.shiftKey ? "redo" : "undo", y: "redo" }[key] : { n: "next", p: "previous", a: "accept", g: "gallery" }[key];
    if (!name || (name === "accept" && event.repeat)) return;
    event.preventDefault();
    commands[name]();
  }

  async function renderSummary() {
    const { tables, lines } = await fetchJson(`${url}/summary`, signal);
    setChildren(summary, task.module.createSummary?.(tables, run) ?? lines.map((line) => createCaption(formatSentence(line))));
  }

  /** Reloads whatever a batch, another tab or a command has changed since the last poll. */
  async function synchronizeResults() {
    const hasStateChanged = isRunBusy(run) !== (renderedRun && isRunBusy(renderedRun));
    if (!hasStateChanged && run.revision === renderedRun.revision) return;
    if (hasStateChanged || isRunBusy(run) || run.counts.results !== renderedRun.counts.results) await list.queryIndexes();
    else await list.refreshPage();
    if (list.selectedIndex === null || list.selectedIndex >= run.counts.results) {
      const index = initialIndex < run.counts.results ? initialIndex : list.indexes[0];
      if (index !== undefined) await selectResult(index);
    } else if (hasStateChanged || (await isPanelStale())) await selectResult(list.selectedIndex);
    if (isRunBusy(run)) summary.replaceChildren();
    else await renderSummary();
  }

  async function isPanelStale() {
    const displayed = panel.result;
    if (!displayed || edits.pendingCount || panel.element.ariaBusy) return false;
    const latest = await fetchJson(displayed.url, signal);
    return displayed === panel.result && !edits.pendingCount && (latest.revision !== displayed.revision || latest.reviewed !== displayed.reviewed);
  }

  async function pollRun() {
    try {
      const wasUploading = activeUploads.has(runId);
      run = await fetchJson(`${url}/status`, signal);
      // The upload may have started the run after the server answered.
      if (wasUploading && !activeUploads.has(runId)) return 0;
      // The header follows the results, so that "Finished" never accompanies an outdated result.
      if (isRunBusy(run) || !renderedRun) header.renderRun(run);
      if (document.getElementById("gallery")) return POLL_INTERVAL_MS.idle;
      await synchronizeResults();
      renderedRun = run;
      header.renderRun(run);
      reviewProgress.textContent = `${run.counts.reviewed.toLocaleString("en")} of ${run.counts.results.toLocaleString("en")} reviewed`;
      galleryButton.disabled = isRunBusy(run) || !run.counts.results;
    } catch (error) {
      if (error.name !== "AbortError") header.renderError(error);
      if (error.status === 404) showError(error);
      return POLL_INTERVAL_MS.idle;
    }
    const isBusy = isRunBusy(run) || activeUploads.has(runId);
    busyIntervalMs = isBusy ? Math.min(1.2 * busyIntervalMs, POLL_INTERVAL_MS.busy) : POLL_INTERVAL_MS.min;
    return isBusy ? busyIntervalMs : POLL_INTERVAL_MS.idle;
  }

  setChildren(container, header.element, createElement("div", { id: "run-columns" },
    createElement("section", { id: "triage", class: "card stack", "aria-label": "All results" },
      task.notice && createElement("p", { id: "task-notice", class: "notice warning small" }, task.notice),
      reviewProgress, list.element, galleryButton, summary,
      createCaption("N and P open the next and previous result. A accepts this one.")),
    panel.element));
  header.renderRun(run);
  header.title.focus();
  renderHistoryButtons();
  edits.addEventListener("change", renderHistoryButtons, { signal });
  addEventListener("keydown", handleKey, { signal });
  const refreshRun = startPolling(pollRun, signal);
}
