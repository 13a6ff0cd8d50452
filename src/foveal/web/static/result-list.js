// A run's results, filtered and sorted by the server, and displayed one page at a time.
import { fetchJson, reportErrors } from "./api.js";
import { createButton, createElement, setAttributes, setChildren } from "./dom.js";
import { createBadge, formatValue } from "./format.js";

const PAGE_SIZE = 50;
const FILTERS = {
  All: "",
  "Not reviewed": "reviewed=false",
  Reviewed: "reviewed=true",
  "With warnings": "warnings=true",
  "With a result": "status=ok",
  "No result": "status=no_result",
  Failed: "status=error",
};

export class ResultList {
  /** The matching indexes, in order. A review does not change them, so the list stays still. */
  indexes = [];
  selectedIndex = null;
  #url;
  #task;
  #onSelect;
  #pageNumber = 0;
  #queryCount = 0;
  #renderCount = 0;
  #buttons = new Map(); // by index
  #list = createElement("ol", { id: "results", "aria-label": "Results" });
  #range = createElement("span", { id: "result-range", class: "muted small", role: "status" });
  #previousButton = createButton("‹", reportErrors(() => this.#showPage(this.#pageNumber - 1)), { "aria-label": "Previous page" });
  #nextButton = createButton("›", reportErrors(() => this.#showPage(this.#pageNumber + 1)), { "aria-label": "Next page" });
  #form;

  constructor(url, task, onSelect) {
    this.#url = url;
    this.#task = task;
    this.#onSelect = onSelect;
    const filters = { ...FILTERS };
    if (task.fields.includes("confidence")) filters["Confidence under 0.9"] = "max_confidence=0.9";
    if (task.fields.includes("confidence")) filters["Confidence under 0.7"] = "max_confidence=0.7";
    const sortOrders = { "File order": "sort=id", "Problems first": "sort=status", "Not reviewed first": "sort=reviewed" };
    for (const [name, label] of Object.entries({ ...task.summary_fields, ...task.module.FIELD_LABELS })) {
      sortOrders[`${label}: low first`] = `sort=${name}`;
      sortOrders[`${label}: high first`] = `sort=${name}&descending=true`;
    }
    const createSelect = (name, label, options) => createElement("select", { name, "aria-label": label },
      Object.entries(options).map(([text, value]) => createElement("option", { value }, text)));
    const applyQuery = reportErrors(async () => {
      this.#pageNumber = 0;
      if ((await this.queryIndexes()) && this.indexes.length) await onSelect(this.indexes[0]);
    });
    this.#form = createElement("form", { class: "result-filters", oninput: applyQuery, onsubmit: (event) => event.preventDefault() },
      createElement("input", { type: "search", name: "text", placeholder: "Search by name", "aria-label": "Search by name" }),
      createSelect("filter", "Filter", filters),
      createSelect("order", "Sort order", sortOrders));
    this.element = createElement("div", { class: "stack" }, this.#form, this.#list,
      createElement("div", { class: "row space-between" }, this.#previousButton, this.#range, this.#nextButton));
  }

  /** Resolves to false if a later query has superseded this one. */
  async queryIndexes() {
    const queryNumber = ++this.#queryCount;
    const { text, filter, order } = this.#form.elements;
    const indexes = await fetchJson(`${this.#url}/indexes?${new URLSearchParams({ text: text.value })}&${filter.value}&${order.value}`);
    if (queryNumber !== this.#queryCount) return false;
    this.indexes = indexes;
    await this.#showPage(this.#pageNumber);
    return true;
  }

  refreshPage() {
    return this.#showPage(this.#pageNumber);
  }

  /** Returns the index that lies `offset` positions from the selected one, if there is one. */
  getAdjacentIndex(offset) {
    const position = this.indexes.indexOf(this.selectedIndex);
    return this.indexes[position < 0 ? 0 : position + offset];
  }

  async selectIndex(index) {
    this.selectedIndex = index;
    const position = this.indexes.indexOf(index);
    if (position >= 0 && !this.#buttons.has(index)) await this.#showPage(Math.floor(position / PAGE_SIZE));
    this.#markSelection();
    const button = this.#buttons.get(this.selectedIndex);
    if (!button) return;
    // Unlike scrollIntoView, this leaves the page where it is.
    const { offsetTop, offsetHeight } = button.parentElement;
    this.#list.scrollTop = Math.min(Math.max(this.#list.scrollTop, offsetTop + offsetHeight - this.#list.clientHeight), offsetTop);
  }

  updateResult(result) {
    const button = this.#buttons.get(result.index);
    if (!button) return;
    const sortField = new URLSearchParams(this.#form.elements.order.value).get("sort");
    const value = this.#task.fields.includes(sortField) ? result[sortField] : null;
    const formatField = this.#task.module.FIELD_FORMATTERS?.[sortField] ?? formatValue;
    setChildren(button,
      createElement("span", { class: "result-name" }, result.input),
      value != null && createElement("span", { class: "muted small" }, formatField(value)),
      createBadge(result));
  }

  async #showPage(pageNumber) {
    const renderNumber = ++this.#renderCount;
    const lastPageNumber = Math.max(Math.ceil(this.indexes.length / PAGE_SIZE) - 1, 0);
    this.#pageNumber = Math.min(Math.max(pageNumber, 0), lastPageNumber);
    const start = this.#pageNumber * PAGE_SIZE;
    const indexes = this.indexes.slice(start, start + PAGE_SIZE);
    const results = indexes.length ? await fetchJson(`${this.#url}/results?${indexes.map((index) => `index=${index}`).join("&")}`) : [];
    if (renderNumber !== this.#renderCount) return;
    if (indexes.join() !== [...this.#buttons.keys()].join()) {
      this.#buttons = new Map(indexes.map((index) => [index, createButton(null, reportErrors(() => this.#onSelect(index)))]));
      setChildren(this.#list, [...this.#buttons.values()].map((button) => createElement("li", {}, button)));
    }
    for (const result of results) this.updateResult(result);
    this.#markSelection();
    const [first, last, total] = [start + 1, start + indexes.length, this.indexes.length].map((count) => count.toLocaleString("en"));
    this.#range.textContent = indexes.length ? `${first} to ${last} of ${total}` : "No results to list";
    setAttributes(this.#previousButton, { hidden: !lastPageNumber, disabled: !this.#pageNumber });
    setAttributes(this.#nextButton, { hidden: !lastPageNumber, disabled: this.#pageNumber === lastPageNumber });
  }

  /** Only one result is a tab stop, since N and P move between them. */
  #markSelection() {
    const tabStopIndex = this.#buttons.has(this.selectedIndex) ? this.selectedIndex : this.#buttons.keys().next().value;
    for (const [index, button] of this.#buttons) {
      setAttributes(button, { "aria-current": index === this.selectedIndex || null, tabindex: index === tabStopIndex ? 0 : -1 });
    }
  }
}
