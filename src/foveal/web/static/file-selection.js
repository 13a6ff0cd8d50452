// The files that the user has chosen or dropped, by relative path.
import { formatCount } from "./format.js";

const MAX_LISTED_NAMES = 3;
const MAX_RUN_NAME_LENGTH = 80;

export class FileSelection {
  files = new Map();

  addChosenFiles(files) {
    for (const file of files) this.#addFile(file.webkitRelativePath || file.name, file);
  }

  async addDroppedItems(dataTransfer) {
    // The items are only readable until the event handler first awaits.
    const items = [...dataTransfer.items].map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
    for (const [entry, file] of items) {
      if (entry?.isDirectory) await this.#addEntry(entry);
      else if (file) this.#addFile(file.name, file);
    }
  }

  describeFiles() {
    const names = [...this.files.keys()];
    const ellipsis = names.length > MAX_LISTED_NAMES ? ", …" : "";
    return `${formatCount(names.length, "file")}: ${names.slice(0, MAX_LISTED_NAMES).join(", ")}${ellipsis}`;
  }

  /** Returns the first top-level directory or file, and how many others there are. */
  suggestRunName() {
    const [firstName = "", ...otherNames] = new Set(this.files.keys().map((path) => path.split("/")[0]));
    const name = this.files.has(firstName) && !otherNames.length ? firstName.replace(/\.[^.]*$/, "") : firstName;
    return [...name].slice(0, MAX_RUN_NAME_LENGTH).join("") + (otherNames.length ? ` and ${otherNames.length} more` : "");
  }

  async #addEntry(entry) {
    if (entry.isFile) return this.#addFile(entry.fullPath.slice(1), await new Promise((...callbacks) => entry.file(...callbacks)));
    const reader = entry.createReader();
    for (let entries; (entries = await new Promise((...callbacks) => reader.readEntries(...callbacks))).length; ) {
      for (const child of entries) await this.#addEntry(child);
    }
  }

  /** Ignores hidden files. A different file with a name that is taken gets a numeric suffix. */
  #addFile(path, file) {
    if (/(^|\/)\./.test(path)) return;
    const isDifferent = (existing) => existing && (existing.size !== file.size || existing.lastModified !== file.lastModified);
    let uniquePath = path;
    for (let number = 2; isDifferent(this.files.get(uniquePath)); number++) uniquePath = path.replace(/(\.[^./]*)?$/, `-${number}$&`);
    this.files.set(uniquePath, file);
  }
}
