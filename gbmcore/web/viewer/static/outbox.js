// Edits on their way to the study. Each is written to the browser's own storage before it is sent, and
// removed only once the server has committed it. Edits are numbered within a stream (one opening of one
// image), so the server can tell one that it already has from a new one, however often it is sent.
import { randomId } from "./dom.js";
import { RETRY_MS, post } from "./server.js";

const BATCH_EDITS = 200;
const BATCH_CHARACTERS = 2_000_000;
const REFUSALS = [400, 403, 409, 413];

const outboxes = new Map();

/** The outbox of one person in one study. It goes on sending after the viewer has left the page. */
export function outboxOf(owner) {
  if (!outboxes.has(owner)) outboxes.set(owner, new Outbox(owner));
  return outboxes.get(owner);
}

class Outbox extends EventTarget {
  /** Why nothing can be sent just now, if so. */
  failure = null;
  /** Streams that the server turned down, with its reason. They wait here for the reader's decision. */
  refusals = new Map();
  #waiting = new Map();
  #sending = null;
  #retry = null;

  constructor(owner) {
    super();
    this.owner = owner;
    this.prefix = `gbm-outbox/${owner}/`;
    addEventListener("online", () => this.send());
    addEventListener("beforeunload", (event) => this.inMemoryOnly && event.preventDefault());
  }

  get count() {
    return this.#waiting.size;
  }

  get inMemoryOnly() {
    return [...this.#waiting.values()].some((entry) => entry.unstored);
  }

  /** Takes up what an earlier page left unsent. */
  resume() {
    const stored = Object.entries(localStorage).filter(([key]) => key.startsWith(this.prefix));
    const entries = new Map([...stored.map(([key, text]) => [key, JSON.parse(text)]), ...this.#waiting]);
    const inOrder = ([, a], [, b]) => a.opened - b.opened || a.edit.number - b.edit.number;
    this.#waiting = new Map([...entries].sort(inOrder));
    return this.send();
  }

  /** Gives the function that adds an edit of `task`, which was opened at version `base`. */
  stream(task, label, base = null) {
    const header = { stream: randomId(), opened: Date.now(), task, label, base };
    let number = 0;
    return (edit) => {
      const entry = { ...header, edit: { ...edit, number: ++number } };
      this.#waiting.set(this.#storeEntry(entry), entry);
      this.#changed();
      this.send();
    };
  }

  /**
   * Opens a stream for edits that normally reach the server another way. `replaceEdits(edits)` stores them
   * without sending; `release()`, or the next page's `resume()`, sends them. The server skips those it has.
   */
  openDeferredStream(task, label, base) {
    const header = { stream: randomId(), opened: Date.now(), task, label, base };
    let entries = new Map();
    const replaceEdits = (edits) => {
      const numbers = new Set(edits.map((edit) => edit.number));
      this.#forget([...entries].filter(([, entry]) => !numbers.has(entry.edit.number)));
      const keptEntries = [...entries].filter(([, entry]) => numbers.delete(entry.edit.number));
      const newEntries = edits.filter((edit) => numbers.has(edit.number)).map((edit) => ({ ...header, edit }));
      entries = new Map([...keptEntries, ...newEntries.map((entry) => [this.#storeEntry(entry), entry])]);
    };
    const release = () => {
      for (const [key, entry] of entries) this.#waiting.set(key, entry);
      entries = new Map();
      return this.resume();
    };
    return { id: header.stream, replaceEdits, release };
  }

  unsent(task) {
    return [...this.#waiting.values()].filter((entry) => entry.task === task).map((entry) => entry.edit);
  }

  /** Resolves when all that can be sent has been, or an attempt has failed. */
  send() {
    this.#sending ??= Promise.resolve().then(() => this.#drain());
    return this.#sending;
  }

  retry(stream) {
    this.refusals.delete(stream);
    this.#changed();
    return this.send();
  }

  discard(stream) {
    const { task } = this.refusals.get(stream);
    this.#forget([...this.#waiting].filter(([, entry]) => entry.stream === stream));
    this.retry(stream);
    this.dispatchEvent(new CustomEvent("discarded", { detail: task }));
  }

  async #drain() {
    clearTimeout(this.#retry);
    for (let batch; (batch = this.#nextBatch()).length; ) {
      const { stream, task, label, base } = batch[0][1];
      try {
        await post(`${task}/edits`, { owner: this.owner, stream, base, edits: batch.map(([, { edit }]) => edit) });
        this.failure = null;
        this.#forget(batch);
        this.dispatchEvent(new CustomEvent("committed", { detail: task }));
      } catch (error) {
        this.failure = REFUSALS.includes(error.status) ? null : error;
        if (this.failure) break;
        this.refusals.set(stream, { task, label, reason: error.message });
      }
      this.#changed();
    }
    this.#sending = null;
    if (this.failure) this.#retry = setTimeout(() => this.send(), RETRY_MS);
    this.#changed();
  }

  #nextBatch() {
    // Later edits of a refused image wait too, so that they never overtake the earlier ones.
    const held = new Set([...this.refusals.values()].map(({ task }) => task));
    const batch = [];
    let characters = 0;
    for (const [key, entry] of this.#waiting) {
      if (held.has(entry.task) || (batch.length && entry.stream !== batch[0][1].stream)) continue;
      characters += JSON.stringify(entry.edit).length;
      if (batch.length && (batch.length === BATCH_EDITS || characters > BATCH_CHARACTERS)) break;
      batch.push([key, entry]);
    }
    return batch;
  }

  /** Writes `entry` to localStorage, if there is room, and returns its key. */
  #storeEntry(entry) {
    const key = `${this.prefix}${entry.stream}/${entry.edit.number}`;
    try {
      localStorage.setItem(key, JSON.stringify(entry));
    } catch {
      entry.unstored = true;
    }
    return key;
  }

  #forget(entries) {
    for (const [key] of entries) {
      this.#waiting.delete(key);
      localStorage.removeItem(key);
    }
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
