// A run's name, state and actions.
import { downloadFile, fetchJson, reportErrors, sendRequest, showError, showHint } from "./api.js";
import { createButton, createElement, createFileButton, createRow, openDialog, setAttributes, setChildren, setMessage } from "./dom.js";
import { FileSelection } from "./file-selection.js";
import { formatCount, formatSentence } from "./format.js";
import { openDeleteDialog, openFineTuneDialog, openRenameDialog, openSettingsDialog } from "./run-actions.js";
import { activeUploads, uploadFiles } from "./upload.js";

export const isRunBusy = (run) => ["waiting", "running"].includes(run.state);

function describeState(run, upload) {
  if (upload) return `Uploading file ${Math.min(upload.completedCount + 1, upload.totalCount)} of ${upload.totalCount}.`;
  const failures = run.counts.errors ? `; ${run.counts.errors} failed` : "";
  const processedCount = Math.floor(run.done);
  return {
    open: "The upload did not finish.",
    waiting: "Waiting for another run.",
    running: `Working on ${Math.min(processedCount + 1, run.total)} of ${run.total}.`,
    done: `Finished ${formatCount(run.total, "input")}${failures}.`,
    cancelled: `Cancelled after ${processedCount} of ${run.total}.`,
    failed: "The run failed.",
  }[run.state];
}

function listWarnings(run) {
  return [
    run.message && formatSentence(run.message),
    run.missing_count > 0 && `${run.missing_count} of ${formatCount(run.expected_count, "file")} were not uploaded.`,
    run.mixed && !isRunBusy(run) && "Some results are still from the earlier settings.",
  ].filter(Boolean);
}

const createReasonList = (reasons) => createElement("ul", { class: "scrollable" },
  Object.entries(reasons).map(([name, reason]) => createElement("li", {}, `${name}: ${reason}`)));

export function createRunHeader(initialRun, task, edits, refreshRun) {
  let run = initialRun;
  const url = `/api/runs/${run.id}`;
  const title = createElement("h2", { tabindex: -1 });
  const state = createElement("span", { id: "state", role: "status" });
  const warning = createElement("p", { id: "run-warning", class: "notice warning", hidden: true });
  const progressBar = createElement("progress", { "aria-labelledby": "state" });
  const createAction = (label, action, attributes) => createButton(label, reportErrors(async () => {
    await edits.waitUntilSaved();
    await action();
  }), attributes);

  async function cancelRun() {
    if (activeUploads.has(run.id)) activeUploads.get(run.id).controller.abort();
    else await sendRequest("POST", `${url}/cancel`);
    await refreshRun();
  }

  async function uploadMissingFiles(files) {
    const selection = new FileSelection();
    selection.addChosenFiles(files);
    const { uploaded, skipped } = await fetchJson(`${url}/files`);
    for (const path of [...uploaded, ...Object.keys(skipped)]) selection.files.delete(path);
    uploadFiles(run.id, selection.files).catch(showError);
    await refreshRun();
  }

  async function loadCorrections([file]) {
    showHint("Loading corrections…", Infinity);
    const { loaded, skipped } = await sendRequest("POST", `${url}/corrections`, file).finally(() => showHint(null));
    await refreshRun();
    openDialog(`Loaded ${formatCount(loaded, "correction")}`,
      Object.keys(skipped).length > 0 && [createElement("p", {}, "These were not loaded:"), createReasonList(skipped)]);
  }

  const [loadButton, loadInput] = createFileButton("Load corrections", { id: "corrections-input", accept: ".zip,.jsonl" }, reportErrors(loadCorrections));
  const resumeUploadButtons = createRow(
    createFileButton("Choose the files again", { multiple: true }, reportErrors(uploadMissingFiles)),
    createFileButton("Choose the directory again", { id: "resume-directory-input", webkitdirectory: true }, reportErrors(uploadMissingFiles)));
  const cancelButton = createAction("Cancel", cancelRun);
  const resumeButton = createAction("Resume", () => sendRequest("POST", `${url}/start`).then(refreshRun));
  const skippedButton = createAction(null, async () => openDialog("Skipped files", createReasonList((await fetchJson(`${url}/files`)).skipped)), { class: "link" });
  const settingsButton = createAction("Settings", () => openSettingsDialog(run, task, refreshRun), { hidden: Boolean(run.output_directory) });
  const downloadButton = createAction("Download all", () => downloadFile(`${url}/download`), { class: "primary" });
  const correctionsButton = createAction("Download corrections", () => downloadFile(`${url}/corrections`), { hidden: !task.correctable });
  const fineTuneButton = createAction("Fine-tune", () => openFineTuneDialog(run, task));
  loadButton.hidden = !task.correctable;

  const element = createElement("section", { id: "run-header", class: "stack", "aria-label": "Run" },
    createElement("div", { class: "row space-between" },
      createElement("div", { class: "run-title" }, title, createElement("p", { class: "muted" }, `${task.title}. `, state, " ", skippedButton)),
      createRow(cancelButton, resumeButton, downloadButton, correctionsButton, loadButton, loadInput, fineTuneButton, settingsButton,
        createButton("Rename", () => openRenameDialog(run, refreshRun)),
        createButton(run.output_directory ? "Remove" : "Delete", () => openDeleteDialog(run, () => { location.hash = "runs"; })))),
    progressBar, warning, resumeUploadButtons);

  function renderRun(latestRun) {
    run = latestRun;
    const upload = activeUploads.get(run.id);
    const isBusy = Boolean(upload) || isRunBusy(run);
    document.title = `${run.name} · Foveal`;
    setAttributes(title, { title: run.name }).textContent = run.name;
    setAttributes(state, { class: null });
    setMessage(state, describeState(run, upload));
    setMessage(warning, upload ? null : listWarnings(run).join(" "));
    setMessage(skippedButton, run.skipped_count && `${formatCount(run.skipped_count, "file")} skipped`);
    setAttributes(progressBar, { hidden: !isBusy, value: (upload?.completedCount ?? run.done) || null, max: upload?.totalCount ?? run.total });
    cancelButton.hidden = !isBusy;
    resumeUploadButtons.hidden = isBusy || run.state !== "open";
    resumeButton.hidden = isBusy || run.state === "done" || !run.total;
    setChildren(resumeButton, run.state === "open" ? `Run ${formatCount(run.total, "uploaded file")}` : "Resume");
    settingsButton.disabled = isBusy;
    for (const button of [downloadButton, correctionsButton, loadButton, fineTuneButton]) button.disabled = isBusy || !run.counts.results;
  }

  function renderError(error) {
    setAttributes(state, { class: "error" });
    setMessage(state, error.message);
    progressBar.hidden = true;
    cancelButton.hidden = true;
  }

  return { element, title, renderRun, renderError };
}
