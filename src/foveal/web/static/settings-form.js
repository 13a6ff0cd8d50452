// A task's settings, as a form derived from their JSON Schema.
import { fetchJson } from "./api.js";
import { createButton, createElement, createField, createFileButton, createRow, setChildren } from "./dom.js";

/** Returns the finished fine-tuned models. Without the token, there are none to list. */
export async function fetchModels(signal) {
  const response = await fetchJson("/api/models", signal).catch((error) => {
    if (error.status !== 401) throw error;
  });
  return response?.models.filter((model) => model.state === "done") ?? [];
}

export class SettingsForm {
  /** For each option whose file the user changed, the new file, or null to remove it. */
  attachments = new Map();
  #controls;
  #modelSelect;

  constructor(task, models, values = {}, attachmentNames = {}) {
    const { preset, model, ...schema } = task.settings;
    this.#modelSelect = createModelSelect(task, models, values);
    this.#controls = Object.entries(schema).map(([name, field]) => createControl(name, field, values[name] ?? field.default));
    this.element = createElement("div", { class: "stack settings" },
      createField("Model", "A shipped preset, or one that you fine-tuned.", this.#modelSelect),
      this.#controls.map((control) => createField(schema[control.name].title, schema[control.name].description, control)),
      Object.entries(task.attachments).map(([option, field]) => this.#createAttachmentField(option, field, attachmentNames[option])));
  }

  readValues() {
    const controls = this.#controls.filter((control) => control.value.trim());
    const entries = controls.map((control) => [control.name, control.type === "checkbox" ? control.checked : control.value]);
    if (this.#modelSelect.value) entries.push(this.#modelSelect.value.split(":"));
    return Object.fromEntries(entries);
  }

  #createAttachmentField(option, { title, description, suffixes }, initialName) {
    const fileName = createElement("small", { class: "muted" });
    const showFile = (name) => {
      setChildren(fileName, name ?? description ?? "A CSV file with a row for each input.");
      removeButton.hidden = !name;
    };
    const setFile = (file) => {
      this.attachments.set(option, file);
      showFile(file?.name);
    };
    const [chooseButton, input] = createFileButton("Choose…", { name: `${option}_file`, accept: suffixes.join() }, ([file]) => setFile(file));
    const removeButton = createButton("Remove", () => {
      setFile(null);
      chooseButton.focus();
    });
    showFile(initialName);
    return createElement("div", { class: "setting", role: "group", "aria-label": title },
      createElement("span", {}, title, fileName), createRow(removeButton, chooseButton, input));
  }
}

function createModelSelect(task, models, values) {
  const options = new Map([["", task.default_model ?? "default"]]);
  for (const name of task.settings.preset.enum) {
    if (name && (name !== "default" || task.default_model)) options.set(`preset:${name}`, name);
  }
  for (const model of models) if (model.task === task.name) options.set(`model:${model.id}`, model.name);
  const selectedValue = values.model ? `model:${values.model}` : values.preset ? `preset:${values.preset}` : "";
  if (values.model && !options.has(selectedValue)) options.set(selectedValue, "This run's model");
  return createElement("select", { name: "model" },
    [...options].map(([value, label]) => createElement("option", { value, selected: value === selectedValue }, label)));
}

function createControl(name, field, value) {
  const type = field.type ?? field.anyOf[0].type;
  if (field.enum) {
    return createElement("select", { name }, field.enum.map((choice) =>
      createElement("option", { value: choice ?? "", selected: choice === value }, choice ?? "Automatic")));
  }
  if (type === "boolean") return createElement("input", { name, type: "checkbox", checked: value });
  if (type === "string") return createElement("input", { name, value, type: "text" });
  const input = createElement("input", { name, value, type: "number", min: field.minimum ?? 0, max: field.maximum, step: type === "number" ? "any" : null });
  if (field.step) input.onkeydown = (event) => stepValue(event, field);
  return input;
}

/** Steps by the arrow keys. The `step` attribute would also reject typed values between steps. */
function stepValue(event, { step, minimum = 0, maximum = Infinity }) {
  const direction = { ArrowUp: 1, ArrowDown: -1 }[event.key];
  if (!direction) return;
  event.preventDefault();
  const value = Math.min(Math.max(Number(event.target.value) + direction * step, minimum), maximum);
  event.target.value = Number(value.toPrecision(10));
}
