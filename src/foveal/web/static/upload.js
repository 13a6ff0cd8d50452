// Uploads a run's files and then starts it. An upload continues while the user is on another screen.
import { sendRequest } from "./api.js";

const SKIPPED_STATUSES = [400, 413]; // The server records the file and the reason.

/** By run ID: `completedCount`, `totalCount`, and the `controller` that aborts the upload. */
export const activeUploads = new Map();

export async function uploadAttachments(runId, attachments) {
  for (const [option, file] of attachments) {
    const url = `/api/runs/${runId}/attachments/${option}`;
    await (file ? sendRequest("PUT", `${url}?${new URLSearchParams({ name: file.name })}`, file) : sendRequest("DELETE", url));
  }
}

/** Starts the run only if all of its files have arrived. `files` maps relative paths to files. */
export async function uploadFiles(runId, files) {
  const upload = { completedCount: 0, totalCount: files.size, controller: new AbortController() };
  const { signal } = upload.controller;
  const url = `/api/runs/${runId}`;
  activeUploads.set(runId, upload);
  try {
    for (const [path, file] of files) {
      await sendRequest("PUT", `${url}/files/${path.split("/").map(encodeURIComponent).join("/")}`, file, signal).catch((error) => {
        if (!SKIPPED_STATUSES.includes(error.status)) throw error;
      });
      upload.completedCount++;
    }
    const status = await sendRequest("GET", `${url}/status`, undefined, signal);
    if (!status.missing_count) await sendRequest("POST", `${url}/start`, undefined, signal);
  } finally {
    activeUploads.delete(runId);
  }
}
