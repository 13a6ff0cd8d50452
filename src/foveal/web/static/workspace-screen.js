// The list of the workspace's runs.
import { fetchJson, startPolling } from "./api.js";
import { createButton, createCaption, createElement, createRow, setChildren } from "./dom.js";
import { formatBytes, formatCount, formatTime } from "./format.js";
import { openDeleteDialog, openRenameDialog } from "./run-actions.js";
import { activeUploads } from "./upload.js";

const PAGE_SIZE = 100;
const POLL_INTERVAL_MS = 3000;
const STATE_LABELS = { open: "Upload incomplete", waiting: "Waiting", running: "Running", cancelled: "Cancelled", failed: "Failed" };

export function showWorkspaceScreen({ container, tasks, signal }) {
  const heading = createElement("h2", { tabindex: -1 }, "Runs");
  const description = createElement("div", { id: "workspace-description" });
  const list = createElement("ul", { id: "runs", class: "stack item-list" });
  const moreButton = createButton("Show more", () => {
    visibleCount += PAGE_SIZE;
    return refreshRuns();
  }, { hidden: true });
  let visibleCount = PAGE_SIZE;
  let items = new Map(); // by content, so that an unchanged item retains the keyboard focus

  function createItem(run, stateLabel) {
    const inputs = run.output_directory ?? `${formatCount(run.total, "input")} · ${formatBytes(run.size)}`;
    const deleteLabel = run.output_directory ? "Remove" : "Delete";
    const handleChange = () => refreshRuns().then(() => setTimeout(() => heading.focus()));
    return createElement("li", { class: "card row space-between" },
      createElement("div", {},
        createRow(createElement("a", { href: `#${run.id}` }, run.name), stateLabel && createElement("span", { class: "badge warning" }, stateLabel)),
        createCaption(`${tasks.get(run.task).title} · ${inputs} · ${formatTime(run.created)}`)),
      createRow(
        createButton("Rename", () => openRenameDialog(run, handleChange), { "aria-label": `Rename ${run.name}` }),
        createButton(deleteLabel, () => openDeleteDialog(run, handleChange), { "aria-label": `${deleteLabel} ${run.name}` })));
  }

  function renderWorkspace({ path, size, runs }) {
    setChildren(description, createCaption(`${formatCount(runs.length, "run")}, ${formatBytes(size)} in ${path}. Only you can read this directory.`));
    const previousKeys = [...items.keys()].join();
    items = new Map(runs.slice(0, visibleCount).map((run) => {
      const stateLabel = activeUploads.has(run.id) ? "Uploading" : STATE_LABELS[run.state];
      const key = JSON.stringify([run.id, run.name, run.total, formatBytes(run.size), stateLabel]);
      return [key, items.get(key) ?? createItem(run, stateLabel)];
    }));
    if (previousKeys !== [...items.keys()].join()) setChildren(list, [...items.values()]);
    moreButton.hidden = runs.length <= visibleCount;
  }

  setChildren(container, createElement("section", { class: "stack narrow-screen" }, heading, description, list, moreButton));
  heading.focus();
  const refreshRuns = startPolling(async () => {
    await fetchJson("/api/workspace", signal).then(renderWorkspace, (error) =>
      setChildren(description, createElement("p", { class: "notice error" }, error.message)));
    return POLL_INTERVAL_MS;
  }, signal);
}
