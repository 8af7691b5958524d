// Opens a task (an image to draw, review or measure) for a mode that edits, with undo and a stream of edits.
import { row } from "./dom.js";
import { outboxOf } from "./outbox.js";
import { savingNotices } from "./saving.js";
import { RETRY_MS, bitmap, get } from "./server.js";

function fetchPicture(imageId) {
  return bitmap(`images/${imageId}/picture`);
}

export class Desk {
  task = null;
  ready = false;
  #done = [];
  #undone = [];
  #ahead = null;
  #add = null;
  #openings = 0;
  #undoButtons = [];

  /**
   * `show(state, picture)` puts a task on screen. `apply(edit)` makes one edit there, and may be repeated.
   * `begin()` follows once the edits that were left unsent are on screen too. `loadPicture(imageId)` precedes `show`.
   */
  constructor(viewer, owner, { show, apply, begin = () => {}, loadPicture = fetchPicture }) {
    Object.assign(this, { viewer, show, apply, begin, loadPicture, outbox: outboxOf(owner) });
    this.outbox.resume();
    const { state, trouble } = savingNotices(this.outbox, viewer.signal);
    viewer.bar.append(state);
    viewer.frame.append(trouble);
    const reopen = ({ detail }) => detail === this.task && this.open(this.task);
    this.outbox.addEventListener("discarded", reopen, { signal: viewer.signal });
  }

  async open(task) {
    const { viewer, outbox } = this;
    const opening = ++this.#openings;
    const wanted = () => opening === this.#openings && !viewer.signal.aborted;
    const ahead = this.#ahead?.task === task && this.#ahead.fetched;
    this.#ahead = null;
    this.task = task;
    this.setReady(false);
    try {
      if (outbox.unsent(task).length) await outbox.send();
      const unsent = outbox.unsent(task);
      const state = await get(task);
      const picture = (await ahead) || (await this.loadPicture(state.image_id));
      if (!wanted()) return;
      this.#add = outbox.stream(task, state.label, state.base);
      this.#done = [];
      this.#undone = [];
      this.show(state, picture);
      for (const edit of unsent) this.apply(edit);
      this.begin();
      this.setReady(true);
    } catch (error) {
      if (!wanted()) return;
      viewer.say(`This image cannot be opened. ${error.message}`);
      if (error.passing) setTimeout(() => wanted() && this.open(task), RETRY_MS);
    }
  }

  clear() {
    this.#openings++;
    this.task = null;
    this.setReady(false);
  }

  /**
   * Prefetches the picture of a task, whose path ends in its image id. The task's state is not prefetched:
   * the server records a request for it as a sighting of the prediction.
   */
  prepare(task) {
    this.#ahead = { task, fetched: fetchPicture(task.split("/").at(-1)).catch(() => null) };
  }

  /** Makes and saves an edit. With its `inverse`, it can be undone. */
  edit(edit, inverse) {
    if (!this.ready) return;
    this.apply(edit);
    this.#add(edit);
    if (!inverse) return;
    this.#done.push([edit, inverse]);
    this.#undone = [];
    this.#showUndo();
  }

  undoControls(allowed = () => true) {
    const step = (from, to, side) => {
      if (!this.ready || !from.length || !allowed()) return;
      to.push(from.pop());
      this.edit(to.at(-1)[side]);
      this.#showUndo();
    };
    const options = { repeats: true };
    this.#undoButtons = [
      this.viewer.command("Undo", ["Z", "Ctrl+Z"], () => step(this.#done, this.#undone, 1), options),
      this.viewer.command("Redo", ["Y", "Ctrl+Y", "Ctrl+Shift+Z"], () => step(this.#undone, this.#done, 0), options),
    ];
    return row(...this.#undoButtons);
  }

  #showUndo() {
    this.#undoButtons.forEach((control, i) => (control.disabled = ![this.#done, this.#undone][i].length));
  }

  setReady(ready) {
    this.ready = ready;
    this.#showUndo();
    this.viewer.root.classList.toggle("busy", !ready);
    this.viewer.root.dataset.task = ready ? this.task : "";
  }
}
