// The dialogs that rename, delete, repeat or fine-tune on a run.
import { fetchJson, sendRequest } from "./api.js";
import { createCaption, createElement, createField, openConfirmation, openDialog } from "./dom.js";
import { formatCount } from "./format.js";
import { fetchModels, SettingsForm } from "./settings-form.js";
import { activeUploads, uploadAttachments } from "./upload.js";

const createNameInput = (value) => createElement("input", { type: "text", name: "name", value, required: true, maxlength: 100 });

export function openRenameDialog(run, onRenamed) {
  const input = createNameInput(run.name);
  openDialog("Rename the run", createField("Name", null, input), "Rename", async () => {
    await sendRequest("PATCH", `/api/runs/${run.id}`, { name: input.value });
    await onRenamed();
  });
  input.select();
}

export function openDeleteDialog(run, onDeleted) {
  const [verb, consequence] = run.output_directory
    ? ["Remove", `It leaves this list. Its files and corrections stay in ${run.output_directory}.`]
    : ["Delete", "Its uploaded files, results and corrections are deleted permanently."];
  openConfirmation(`${verb} “${run.name}”?`, consequence, verb, async () => {
    activeUploads.get(run.id)?.controller.abort();
    await sendRequest("DELETE", `/api/runs/${run.id}`);
    await onDeleted();
  });
}

export async function openSettingsDialog(run, task, onStarted) {
  const form = new SettingsForm(task, await fetchModels(), run.settings, run.attachments);
  const content = [form.element, task.correctable && createCaption("Your corrections are kept.")];
  openDialog("Settings", content, "Run again", async () => {
    await uploadAttachments(run.id, form.attachments);
    await sendRequest("POST", `/api/runs/${run.id}/start`, form.readValues());
    await onStarted();
  });
}

export async function openFineTuneDialog(run, task) {
  const [{ unavailable_reason: reason }, { runs }] = await Promise.all([fetchJson("/api/models"), fetchJson("/api/workspace")]);
  if (reason) return openDialog("Fine-tune a model", createElement("p", {}, reason));
  const nameInput = createNameInput([...run.name].slice(0, 80).join("") + " model");
  const minutesInput = createElement("input", { type: "number", name: "minutes", value: 5, min: 0.01, max: 1440, step: "any", required: true });
  const otherRuns = runs.filter((other) => other.task === run.task && other.id !== run.id);
  const checkboxes = otherRuns.map((other) => createElement("input", { type: "checkbox", value: other.id }));
  const content = [
    createElement("p", {}, `This run has ${formatCount(run.counts.reviewed, "reviewed result")}. ${task.training_hint}`),
    createCaption("Training starts from this run's model. Some of the examples are held out, to score the model before and after."),
    createField("Model name", null, nameInput),
    createField("Time limit, minutes", null, minutesInput),
    otherRuns.length > 0 && createElement("details", {},
      createElement("summary", {}, "Also use the reviewed results of other runs"),
      createElement("div", { class: "stack scrollable" }, otherRuns.map((other, index) => createField(other.name, null, checkboxes[index])))),
  ];
  openDialog("Fine-tune a model", content, "Start training", async () => {
    const runIds = [run.id, ...checkboxes.filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value)];
    await sendRequest("POST", "/api/models", { name: nameInput.value, minutes: minutesInput.value, runs: runIds });
    location.hash = "models";
  });
}
