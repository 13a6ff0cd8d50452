// The screen for choosing a task, files and settings.
import { reportErrors, sendRequest, showError } from "./api.js";
import { createButton, createElement, createField, createFileButton, createRow, createSvgElement, setChildren, setMessage } from "./dom.js";
import { FileSelection } from "./file-selection.js";
import { fetchModels, SettingsForm } from "./settings-form.js";
import { uploadAttachments, uploadFiles } from "./upload.js";

// These persist while the user visits another screen.
let selection = new FileSelection();
let selectedTask;

export async function showSetupScreen({ container, tasks, signal }, modelId) {
  const models = await fetchModels(signal);
  signal.throwIfAborted();
  const initialModel = models.find((model) => model.id === modelId);
  const notice = createElement("p", { class: "notice warning" });
  const settingsContainer = createElement("div", { id: "settings" });
  const fileSummary = createElement("p", { "aria-live": "polite" });
  const nameInput = createElement("input", { type: "text", name: "run_name", maxlength: 100 });
  const startButton = createElement("button", { class: "primary" }, "Start");
  const clearButton = createButton("Clear", () => {
    selection = new FileSelection();
    renderSelection();
  });
  let settingsForm;

  function selectTask(task) {
    selectedTask = task;
    settingsForm = new SettingsForm(task, models, { model: initialModel?.task === task.name ? modelId : null });
    setChildren(settingsContainer, settingsForm.element);
    setMessage(notice, task.notice);
  }

  function renderSelection() {
    fileSummary.textContent = selection.files.size ? selection.describeFiles() : "Drop files or a directory here";
    nameInput.placeholder = selection.suggestRunName();
    clearButton.hidden = !selection.files.size;
  }

  function addFiles(files) {
    selection.addChosenFiles(files);
    renderSelection();
  }

  async function startRun() {
    const { files } = selection;
    if (!files.size) throw new Error("Add some files first.");
    const name = nameInput.value.trim() || nameInput.placeholder || selectedTask.title;
    const query = new URLSearchParams({ task: selectedTask.name, name, file_count: files.size });
    const { id } = await sendRequest("POST", `/api/runs?${query}`, settingsForm.readValues());
    try {
      await uploadAttachments(id, settingsForm.attachments);
      await sendRequest("POST", `/api/runs/${id}/validate`, settingsForm.readValues());
    } catch (error) {
      await sendRequest("DELETE", `/api/runs/${id}`);
      throw error;
    }
    selection = new FileSelection();
    uploadFiles(id, files).catch(showError);
    location.hash = id;
  }

  const handleSubmit = reportErrors(async (event) => {
    event.preventDefault();
    if (startButton.ariaDisabled) return;
    startButton.ariaDisabled = true;
    await startRun().finally(() => { startButton.ariaDisabled = null; });
  });

  selectTask(tasks.get(initialModel?.task) ?? selectedTask ?? tasks.values().next().value);
  renderSelection();
  const createStep = (title, content) => createElement("fieldset", {}, createElement("legend", {}, title), content);
  setChildren(container, createElement("form", { id: "setup", class: "stack", onsubmit: handleSubmit },
    createStep("1. Choose a task", createElement("div", { id: "tasks" }, [...tasks.values()].map((task) =>
      createElement("label", { class: "card" },
        createElement("input", { type: "radio", name: "task", value: task.name, checked: task === selectedTask, onchange: () => selectTask(task) }),
        createSvgElement("svg", { viewBox: "0 0 24 24", "aria-hidden": true }, createSvgElement("path", { d: task.module.ICON_PATH })),
        createElement("strong", {}, task.title),
        createElement("small", { class: "muted" }, task.summary))))),
    createElement("div", { class: "setup-columns" },
      createStep("2. Add files", createElement("div", { id: "drop-zone", class: "stack" }, fileSummary, createRow(
        createFileButton("Choose files", { id: "file-input", multiple: true }, addFiles),
        createFileButton("Choose a directory", { id: "directory-input", webkitdirectory: true }, addFiles),
        clearButton))),
      createStep("3. Start", createElement("div", { class: "card stack" },
        notice, createField("Name", "Identifies this run in your workspace.", nameInput), settingsContainer, startButton)))));

  const setDragging = (isDragging) => document.body.classList.toggle("dragging", isDragging);
  addEventListener("dragover", () => setDragging(true), { signal });
  addEventListener("dragleave", () => setDragging(false), { signal });
  addEventListener("drop", reportErrors(async (event) => {
    setDragging(false);
    await selection.addDroppedItems(event.dataTransfer);
    renderSelection();
  }), { signal });
}
