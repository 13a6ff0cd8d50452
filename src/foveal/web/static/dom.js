// Builds elements. Text is always inserted as text, never as markup.
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

export const createElement = (tag, ...content) => populateElement(document.createElement(tag), ...content);
export const createSvgElement = (tag, ...content) => populateElement(document.createElementNS(SVG_NAMESPACE, tag), ...content);
export const createButton = (label, onclick, attributes) => createElement("button", { type: "button", onclick, ...attributes }, label);
export const createRow = (...children) => createElement("div", { class: "row" }, children);
export const createCaption = (...children) => createElement("p", { class: "muted small" }, children);

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (value == null || (value === false && !name.startsWith("aria"))) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  return element;
}

/** Replaces the element's children. Arrays are flattened, and null and false are omitted. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

function populateElement(element, attributes = {}, ...children) {
  return setChildren(setAttributes(element, attributes), children);
}

/** Sets the element's text, and hides the element if there is none. */
export function setMessage(element, text) {
  if (element.textContent !== (text || "")) element.textContent = text || "";
  element.hidden = !text;
}

export function createLegend(colorsByName) {
  return createElement("p", { class: "row muted small" }, Object.entries(colorsByName).map(([name, background]) =>
    createElement("span", {}, createElement("span", { class: "swatch", style: { background } }), name)));
}

/** Returns toggle buttons of which exactly one is pressed. */
export function createModeButtons(modes, initialMode, onChange) {
  const buttons = modes.map((mode) => createButton(mode, () => {
    for (const button of buttons) button.ariaPressed = button.textContent === mode;
    onChange(mode);
  }, { "aria-pressed": mode === initialMode }));
  return createElement("div", { class: "row", role: "group", "aria-label": "Tool" }, buttons);
}

/** Opens a modal form. It stays open, with the error's message, if `onSubmit` throws. */
export function openDialog(title, content, submitLabel, onSubmit) {
  const errorMessage = createElement("p", { class: "notice error", role: "alert", hidden: true });
  const submitButton = submitLabel && createElement("button", { class: "primary" }, submitLabel);
  async function handleSubmit(event) {
    event.preventDefault();
    if (submitButton.ariaDisabled) return;
    submitButton.ariaDisabled = true;
    try {
      await onSubmit();
      dialog.close();
    } catch (error) {
      setMessage(errorMessage, error.message);
    }
    submitButton.ariaDisabled = null;
  }
  const dialog = createElement("dialog", { class: "card", "aria-label": title, onclose: () => dialog.remove() },
    createElement("form", { class: "stack", onsubmit: handleSubmit },
      createElement("h2", {}, title), content, errorMessage,
      createRow(createButton(submitLabel ? "Cancel" : "Close", () => dialog.close()), submitButton)));
  document.body.appendChild(dialog).showModal();
}

export function openConfirmation(title, text, submitLabel, onConfirm) {
  openDialog(title, createElement("p", {}, text), submitLabel, onConfirm);
}

export function createField(title, description, control) {
  return createElement("label", { class: "setting" },
    createElement("span", {}, title, description && createElement("small", { class: "muted" }, description)), control);
}

/** Returns a button that opens a file chooser, and the chooser's hidden input. */
export function createFileButton(label, attributes, onFiles) {
  const input = createElement("input", { type: "file", hidden: true, ...attributes });
  input.onchange = () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) onFiles(files);
  };
  return [createButton(label, () => input.click()), input];
}

export function isTextEntry(element) {
  return element.matches("input:not([type=checkbox], [type=radio]), select, textarea");
}
