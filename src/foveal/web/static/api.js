// Requests to the server, and the display of their errors.
import { createElement, setMessage } from "./dom.js";
import { formatSentence } from "./format.js";

const HINT_DURATION_MS = 5000;
let hintTimer;

async function fetchResponse(method, url, body, signal) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  if (isJson) headers["Content-Type"] = "application/json";
  const response = await fetch(url, { method, signal, headers, body: isJson ? JSON.stringify(body) : body }).catch((error) => {
    throw signal?.aborted ? error : new Error("Foveal is not responding. Check that foveal serve is still running.");
  });
  if (response.ok) return response;
  const message = (await response.json().catch(() => null))?.error ?? "internal error: see the terminal of foveal serve";
  throw Object.assign(new Error(formatSentence(message)), { status: response.status });
}

/** Returns the response's JSON. An error has a `status` unless the server was unreachable. */
export async function sendRequest(method, url, body, signal) {
  const response = await fetchResponse(method, url, body, signal);
  return response.status === 204 ? null : response.json();
}

export const fetchJson = (url, signal) => sendRequest("GET", url, undefined, signal);

/** Saves a file. A plain link would fail without telling the page. */
export async function downloadFile(url) {
  showHint("Preparing the download…", Infinity);
  try {
    const response = await fetchResponse("GET", url);
    const [, encodedName, plainName] = response.headers.get("Content-Disposition").match(/filename\*=utf-8''(.+)|filename="(.+)"/);
    const href = URL.createObjectURL(await response.blob());
    createElement("a", { href, download: plainName ?? decodeURIComponent(encodedName) }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    throw Object.assign(error, { message: `The download failed. ${error.message}` });
  } finally {
    showHint(null);
  }
}

export function showError(error) {
  if (error?.name !== "AbortError") setMessage(document.getElementById("error"), error?.message);
}

export function showHint(text, durationMs = HINT_DURATION_MS) {
  clearTimeout(hintTimer);
  setMessage(document.getElementById("hint"), text);
  if (text && durationMs < Infinity) hintTimer = setTimeout(() => showHint(null), durationMs);
}

/** Wraps a user's action, so that it clears the previous error and displays its own. */
export function reportErrors(action) {
  return async (...parameters) => {
    showError(null);
    try {
      await action(...parameters);
    } catch (error) {
      showError(error);
    }
  };
}

/** Calls `poll` until `signal` aborts. `poll` returns the delay in milliseconds before its next call. */
export function startPolling(poll, signal) {
  let timer;
  let pendingCall = Promise.resolve();
  function pollNow() {
    pendingCall = pendingCall.then(async () => {
      if (signal.aborted) return;
      const delayMs = await poll();
      clearTimeout(timer);
      timer = setTimeout(pollNow, delayMs);
    }).catch(showError);
    return pendingCall;
  }
  signal.addEventListener("abort", () => clearTimeout(timer));
  pollNow();
  return pollNow;
}
