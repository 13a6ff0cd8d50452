// Saves a run's edits in order, and undoes and redoes them.
// A result's state is its `correction` (or null) and whether it is `reviewed`.
import { fetchJson, sendRequest } from "./api.js";

const MAX_UNDO_STEPS = 500;
const historiesByRun = new Map();

export const hasPendingEdits = () => historiesByRun.values().some((editHistory) => editHistory.pendingCount);

export function getEditHistory(runId) {
  if (!historiesByRun.has(runId)) historiesByRun.set(runId, new EditHistory(runId));
  return historiesByRun.get(runId);
}

/** Dispatches "change" whenever `pendingCount`, `canUndo` or `canRedo` may have changed. */
class EditHistory extends EventTarget {
  pendingCount = 0;
  #runId;
  #savedStates = new Map(); // by index, with the revision that this tab last received
  #failureCounts = new Map(); // by index
  #undoSteps = [];
  #redoSteps = [];
  #queue = Promise.resolve();

  constructor(runId) {
    super();
    this.#runId = runId;
  }

  get canUndo() {
    return this.#undoSteps.length > 0 || this.pendingCount > 0;
  }

  get canRedo() {
    return this.#redoSteps.length > 0;
  }

  async waitUntilSaved() {
    while (this.pendingCount) await this.#queue;
  }

  /** Records the state that the user is shown. Later edits are saved only if it is still current. */
  trackView({ result, correction }) {
    if (this.#savedStates.get(result.index)?.revision !== result.revision) {
      // Undoing a step from before another tab's change would discard that change.
      this.#undoSteps = this.#undoSteps.filter((step) => step.index !== result.index);
      this.#redoSteps = this.#redoSteps.filter((step) => step.index !== result.index);
    }
    this.#savedStates.set(result.index, { correction, reviewed: result.reviewed, revision: result.revision });
    this.dispatchEvent(new Event("change"));
  }

  /** Saves `changes` to a tracked result's state. Resolves to the new result, or to null if skipped. */
  saveEdit(index, changes) {
    const failureCount = this.#failureCounts.get(index);
    // An edit includes the earlier ones, so it must not be saved after one of those has failed.
    return this.#enqueueTask(() => (failureCount === this.#failureCounts.get(index) ? this.#saveStep(index, changes) : null));
  }

  /** Saves the correction that `buildCorrection` derives from the result's latest view. */
  saveDerivedEdit(index, buildCorrection) {
    return this.#enqueueTask(async () => {
      const view = await fetchJson(this.#getResultUrl(index, "view"));
      this.trackView(view);
      return this.#saveStep(index, { correction: buildCorrection(view) });
    });
  }

  /** Resolves to the restored result, or to null if there was no step. So does `redoStep`. */
  undoStep() {
    return this.#enqueueTask(() => this.#replayStep(this.#undoSteps, this.#redoSteps, "before"));
  }

  redoStep() {
    return this.#enqueueTask(() => this.#replayStep(this.#redoSteps, this.#undoSteps, "after"));
  }

  async #replayStep(source, destination, stateName) {
    const step = source.at(-1);
    if (!step) return null;
    const result = await this.#writeState(step.index, step[stateName]);
    destination.push(source.pop());
    return result;
  }

  async #saveStep(index, changes) {
    const before = this.#savedStates.get(index);
    const result = await this.#writeState(index, changes);
    this.#undoSteps.push({ index, before, after: this.#savedStates.get(index) });
    if (this.#undoSteps.length > MAX_UNDO_STEPS) this.#undoSteps.shift();
    this.#redoSteps = [];
    return result;
  }

  async #writeState(index, { correction, reviewed }) {
    let result;
    const sendChange = async (method, path, body, savedCorrection) => {
      result = await sendRequest(method, `${this.#getResultUrl(index, path)}?revision=${this.#savedStates.get(index).revision}`, body);
      this.#savedStates.set(index, { correction: savedCorrection, reviewed: result.reviewed, revision: result.revision });
    };
    try {
      if (correction !== undefined && JSON.stringify(correction) !== JSON.stringify(this.#savedStates.get(index).correction)) {
        await sendChange(correction ? "PUT" : "DELETE", "correction", correction ?? undefined, correction);
      }
      const saved = this.#savedStates.get(index);
      if (!result || (reviewed ?? saved.reviewed) !== saved.reviewed) {
        await sendChange("PUT", "review", { reviewed: reviewed ?? saved.reviewed }, saved.correction);
      }
    } catch (error) {
      this.#failureCounts.set(index, (this.#failureCounts.get(index) ?? 0) + 1);
      throw Object.assign(error, { message: `Your change was not saved. ${error.message}` });
    }
    return result;
  }

  #enqueueTask(task) {
    this.#changePendingCount(1);
    const promise = this.#queue.then(task).finally(() => this.#changePendingCount(-1));
    this.#queue = promise.catch(() => {});
    return promise;
  }

  #changePendingCount(difference) {
    this.pendingCount += difference;
    this.dispatchEvent(new Event("change"));
  }

  #getResultUrl(index, path) {
    return `/api/runs/${this.#runId}/results/${index}/${path}`;
  }
}
