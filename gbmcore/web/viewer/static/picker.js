// Moves through a reader's queue inside the viewer, so that the next image never waits for the page.
import { button, choice, element } from "./dom.js";
import { post } from "./server.js";

export class Picker {
  #entries = new Map();
  #current = null;
  #heldOutAgreed = false;
  #question = null;
  #isClaiming = false;

  /** `taskOf(imageId)` names an image's task. `exhausted()` hears that there is no next image. */
  constructor(desk, taskOf, exhausted) {
    Object.assign(this, { desk, taskOf, exhausted });
    this.select = choice("Image", [], (imageId) => this.open(Number(imageId)));
    this.nextButton = desk.viewer.command("Next image", ["Enter", "PageDown"], () => this.#openNext());
    desk.viewer.keys.bind(["PageUp"], "Previous image", () => {
      const previous = this.select.selectedOptions[0]?.previousElementSibling;
      if (previous) this.open(Number(previous.value));
    });
  }

  /** Adds what is new in the queue. The order never changes under the reader. */
  update({ queue, image_id: first, is_linked: isLinked }) {
    for (const entry of queue.filter((each) => !this.#entries.has(each.image_id))) {
      const option = element("option", { value: entry.image_id });
      this.#entries.set(entry.image_id, Object.assign(entry, { option }));
      this.#name(entry);
      this.select.append(option);
    }
    if (this.#current) return;
    if (isLinked) this.open(first);
    else this.#openFirstAvailable([...this.#entries.values()], () => this.#askAboutTaken(first));
  }

  /** Opens the image that the reader chose, after a question if a colleague is reviewing it. */
  open(imageId) {
    return this.#openFirstAvailable([this.#entries.get(imageId)], () => this.#askAboutTaken(imageId));
  }

  /** Opens the first of `entries` that no colleague has taken, or calls `onUnavailable` if there is none. */
  async #openFirstAvailable(entries, onUnavailable) {
    if (this.#isClaiming || this.#isDragging()) return this.#restoreSelection();
    let imageId = entries[0]?.image_id;
    if (entries.some((entry) => "is_taken" in entry)) {
      const { desk } = this;
      const wasReady = desk.ready;
      this.#isClaiming = true;
      desk.ready = false; // a key that is meant for the next image must not judge this one
      desk.viewer.root.classList.add("busy");
      imageId = await this.#claimImage(entries);
      this.#isClaiming = false;
      desk.ready ||= wasReady;
      desk.viewer.root.classList.toggle("busy", !desk.ready);
      if (desk.viewer.signal.aborted) return;
    }
    return imageId ? this.#showImage(imageId) : onUnavailable();
  }

  /** Reserves an image for review. If the server is unreachable, the last known availability decides. */
  async #claimImage(entries) {
    try {
      return (await post("review-claims", { image_ids: entries.map((entry) => entry.image_id) })).image_id;
    } catch {
      return entries.find((entry) => !entry.is_taken)?.image_id;
    }
  }

  #isDragging() {
    // A key pressed in mid-drag would lose the stroke, or put the line on the next image.
    return Boolean(this.#current) && this.desk.viewer.stage.matches(":active");
  }

  #restoreSelection() {
    if (this.#current) this.select.value = this.#current.image_id;
  }

  #selectImage(imageId) {
    this.#current = this.#entries.get(imageId);
    this.select.value = imageId;
    const address = new URL(location);
    address.searchParams.set("image", imageId);
    history.replaceState(history.state, "", address);
    this.#question?.remove();
  }

  async #showImage(imageId) {
    this.#selectImage(imageId);
    if (this.#current.held_out && !this.#heldOutAgreed) return this.#askFirst();
    await this.desk.open(this.taskOf(imageId));
    const next = this.#following().find((entry) => !entry.is_taken);
    if (next) this.desk.prepare(this.taskOf(next.image_id));
  }

  mark(done) {
    if (done !== this.#current.done) this.#name(Object.assign(this.#current, { done, note: "" }));
    this.nextButton.classList.toggle("primary", done);
  }

  #askFirst() {
    const { image_id: imageId, label } = this.#current;
    const agree = () => {
      this.#heldOutAgreed = true;
      this.#showImage(imageId);
    };
    const text =
      `${label} is held out. Once you have seen its prediction, a mask that you draw of it is no longer ` +
      "an independent test. If you mean to draw it, do that first.";
    this.#showQuestion(text, button("Show held-out predictions", agree));
  }

  #askAboutTaken(imageId) {
    this.#selectImage(imageId);
    this.#showQuestion(
      `A colleague is reviewing ${this.#current.label}, or has finished it, so it needs no verdict from you. ` +
        "If you review it as well, every patch on which you differ will have to be settled.",
      button("Open another image", () => this.#openNext()),
      button("Review it as well", () => this.#showImage(imageId)),
    );
  }

  #showQuestion(text, ...buttons) {
    this.#question = element("div", { className: "question" }, text, ...buttons);
    this.desk.clear();
    this.desk.viewer.frame.append(this.#question);
  }

  #name({ option, label, done, note }) {
    option.textContent = `${done ? "✓ " : ""}${label}${note ? ` (${note})` : ""}`;
  }

  #following() {
    const all = [...this.#entries.values()];
    const at = all.indexOf(this.#current);
    return [...all.slice(at + 1), ...all.slice(0, at)].filter((entry) => !entry.done);
  }

  #openNext() {
    const entries = this.#following();
    return this.#openFirstAvailable(entries, () => {
      const endOfQueue = this.#current.done ? "Your queue is finished." : "This is the last image in your queue.";
      const text = entries.length ? "The remaining images are with your colleagues." : endOfQueue;
      if (this.#question?.isConnected) this.#question.firstChild.textContent = text;
      else this.desk.viewer.say(text);
      this.exhausted();
    });
  }
}
