// The list of fine-tuned models, with the progress and scores of their training.
import { downloadFile, fetchJson, reportErrors, sendRequest, startPolling } from "./api.js";
import { createButton, createCaption, createElement, createRow, openConfirmation, setAttributes, setChildren, setMessage } from "./dom.js";
import { formatCount, formatSentence, formatTime, formatValue } from "./format.js";

const POLL_INTERVAL_MS = 1000;
const STATE_MESSAGES = { waiting: "Waiting for another training.", running: "Training…", cancelled: "Cancelled." };

export function showModelsScreen({ container, tasks, signal }) {
  const heading = createElement("h2", { tabindex: -1 }, "Fine-tuned models");
  const notice = createElement("p", { class: "notice warning", hidden: true });
  const list = createElement("ul", { id: "models", class: "stack item-list" });
  let renderedStates;

  function createItem(model) {
    const url = `/api/models/${model.id}`;
    const isBusy = ["waiting", "running"].includes(model.state);
    const createSender = (method, requestUrl) => async () => {
      await sendRequest(method, requestUrl);
      await refreshModels();
    };
    const confirmDeletion = () => openConfirmation(`Delete “${model.name}”?`, "The model file is deleted permanently.", "Delete", createSender("DELETE", url));
    return createElement("li", { class: "card stack" },
      createElement("div", {},
        createElement("h3", {}, model.name),
        createCaption(`${tasks.get(model.task).title} · ${formatCount(model.example_count, "reviewed result")} · ${formatTime(model.created)}`)),
      createElement("p", { role: "status", class: model.state === "failed" ? "notice error" : null }, describeModel(model)),
      isBusy && createElement("progress", { id: `progress-${model.id}`, "aria-label": "Training progress" }),
      model.state === "done" && createScoreTable(model),
      createRow(
        model.state === "done" && [
          createElement("a", { class: "button primary", href: `#new/${model.id}` }, "Use for a new run"),
          createButton("Download", reportErrors(() => downloadFile(`${url}/download`))),
        ],
        isBusy ? createButton("Cancel", reportErrors(createSender("POST", `${url}/cancel`))) : createButton("Delete", confirmDeletion)));
  }

  function renderModels({ models, unavailable_reason: reason }) {
    setMessage(notice, reason);
    const states = models.map((model) => model.id + model.state).join();
    if (states !== renderedStates) setChildren(list, models.map(createItem));
    renderedStates = states;
    for (const model of models) {
      const progressBar = document.getElementById(`progress-${model.id}`);
      if (progressBar) setAttributes(progressBar, { value: model.progress || null });
    }
  }

  setChildren(container, createElement("section", { class: "stack narrow-screen" }, heading,
    createCaption("To adapt a model to your own images, review some results of a run, and press Fine-tune there."), notice, list));
  heading.focus();
  const refreshModels = startPolling(async () => {
    await fetchJson("/api/models", signal).then(renderModels, (error) => {
      setMessage(notice, error.message);
      renderedStates = null;
      list.replaceChildren();
    });
    return POLL_INTERVAL_MS;
  }, signal);
}

function describeModel(model) {
  if (model.state === "failed") return `Training failed. ${formatSentence(model.message)}`;
  if (model.state !== "done") return STATE_MESSAGES[model.state];
  return model.is_improved
    ? "It scores better than its starting model on the held-out examples."
    : "It scores no better on the held-out examples, so it is identical to its starting model. Review more results, or train for longer.";
}

function createScoreTable({ scores_before: before, scores_after: after }) {
  const createCells = (tag, values) => values.map((value) => createElement(tag, {}, value));
  return createElement("table", { class: "scores" },
    createElement("thead", {}, createElement("tr", {}, createCells("th", ["Held-out score", "Before", "After"]))),
    createElement("tbody", {}, Object.keys(after).map((name) => createElement("tr", {},
      createElement("th", { scope: "row" }, name.replaceAll("_", " ")),
      createCells("td", [before[name], after[name]].map((score) => (score == null ? "–" : formatValue(score))))))));
}
