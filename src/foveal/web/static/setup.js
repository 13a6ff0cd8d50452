// Choosing a task, files and settings.
import { attempt } from "./api.js";
import { byId, counted, el, say, svg } from "./dom.js";
import { showSettings } from "./settings.js";

const files = new Map(); // by name, with any folders

export function prepareSetup(tasks, start) {
  let task, readSettings;
  function choose(chosen) {
    task = chosen;
    readSettings = showSettings(byId("settings"), task.settings);
    say(byId("setup-notice"), task.notice);
  }
  byId("tasks").replaceChildren(...tasks.map((each, index) => el("label", { class: "card" },
    el("input", { type: "radio", name: "task", value: each.name, checked: !index, onchange: () => choose(each) }),
    svg("svg", { viewBox: "0 0 24 24", "aria-hidden": true }, svg("path", { d: each.icon })),
    el("strong", {}, each.title), el("small", { class: "soft" }, each.summary))));
  choose(tasks[0]);

  for (const name of ["files", "folder"]) {
    const picker = byId(name);
    byId(`pick-${name}`).onclick = () => picker.click();
    picker.onchange = () => {
      for (const file of picker.files) add(file.webkitRelativePath || file.name, file);
      picker.value = "";
      showChosen();
    };
  }
  byId("clear").onclick = () => { files.clear(); showChosen(); };
  takeDrops();
  byId("setup").onsubmit = attempt(async (event) => {
    event.preventDefault();
    if (!files.size) throw new Error("add some files first");
    await start(task, readSettings(), [...files], byId("clear").onclick);
  });
}

function takeDrops() {
  const mark = (isOver) => document.body.classList.toggle("dragging", isOver);
  document.ondragover = (event) => { event.preventDefault(); mark(true); };
  document.ondragleave = () => mark(false);
  document.ondrop = attempt(async (event) => {
    event.preventDefault();
    mark(false);
    const dropped = [...event.dataTransfer.items].map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
    for (const [entry, file] of dropped) {
      if (entry?.isDirectory) await addEntry(entry);
      else if (file) add(file.name, file);
    }
    location.hash = "";
    showChosen();
  });
}

async function addEntry(entry) {
  if (entry.isFile) return add(entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends)));
  const reader = entry.createReader();
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    for (const child of some) await addEntry(child);
  }
}

/** Two files of one name both stay, unless they are the same file. */
function add(name, file) {
  if (/(^|\/)\./.test(name)) return;
  const isOther = (held) => held && (held.size !== file.size || held.lastModified !== file.lastModified);
  let free = name;
  for (let number = 2; isOther(files.get(free)); number++) free = name.replace(/(\.[^./]*)?$/, `-${number}$&`);
  files.set(free, file);
}

function showChosen() {
  const names = [...files.keys()], listed = names.slice(0, 3).join(", ") + (names.length > 3 ? ", …" : "");
  byId("chosen").textContent = names.length ? `${counted(names.length, "file")}: ${listed}` : "Drop files or a folder here";
  byId("clear").hidden = !names.length;
}
