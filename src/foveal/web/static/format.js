// Formats numbers, messages and result fields for display.
import { createElement } from "./dom.js";

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const formatTime = (seconds) => new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Capitalizes a message, unless it starts with a parameter or file name, and ends it with a period. */
export function formatSentence(text) {
  const sentence = /^[a-z]+[ ,]/.test(text) ? text[0].toUpperCase() + text.slice(1) : text;
  return /[."]$/.test(sentence) ? sentence : `${sentence}.`;
}

export function formatValue(value) {
  if (typeof value === "string") return value;
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return value.toLocaleString("en", Math.abs(value) < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 });
}

export function formatBytes(byteCount) {
  const exponent = Math.min(Math.floor(Math.log10(Math.max(byteCount, 1)) / 3), 4);
  const value = (byteCount / 1000 ** exponent).toLocaleString("en", { maximumSignificantDigits: 3 });
  return `${value} ${["bytes", "kB", "MB", "GB", "TB"][exponent]}`;
}

/** Returns a description list of the labeled values that are not null. */
export function createMetricList(labels, values, formatters = {}) {
  const entries = Object.entries(labels).filter(([name]) => values[name] != null);
  return createElement("dl", { class: "metrics" }, entries.map(([name, label]) =>
    createElement("div", {},
      createElement("dt", {}, label),
      createElement("dd", { "data-name": name, class: typeof values[name] === "string" ? "text-value" : null }, (formatters[name] ?? formatValue)(values[name])))));
}

export function createBadge(result) {
  const [label, severity] =
    result.status === "error" ? ["Failed", "error"]
    : result.reviewed ? ["Reviewed", "success"]
    : result.status === "no_result" ? ["No result", "warning"]
    : result.warnings.length ? ["Warning", "warning"] : ["Done", "neutral"];
  return createElement("span", { class: `badge ${severity}` }, label);
}
