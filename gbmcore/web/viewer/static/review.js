// The mode in which a reader accepts, rejects or fixes a prediction, patch by patch.
import { maskTools } from "./brush.js";
import { Desk } from "./desk.js";
import { button, element, note, row } from "./dom.js";
import { showExclusionLabels } from "./exclusions.js";
import { Patches, verdictText } from "./patches.js";
import { Picker } from "./picker.js";
import { createRefusalNotice } from "./refusal.js";
import { regionTools } from "./regions.js";
import { bitmap, get } from "./server.js";
import { inViewer } from "./viewer.js";

export default inViewer(start);

const CLOSE_UP_MARGIN = 1.5;
const STEPS = { "←": [0, -1], "→": [0, 1], "↑": [-1, 0], "↓": [1, 0] };

function start(viewer, tell, data) {
  const review = new Review(viewer, tell, data);
  return (queue) => review.picker.update(queue);
}

class Review {
  patches = null;
  /** The patch that verdict keys act on. It is null once all are decided, so that an extra key changes none. */
  current = null;
  closeUp = false;
  uncertain = false;
  #hasUnconfirmedFix = false;

  constructor(viewer, tell, { owner, task, reasons, exclusion_codes: exclusionCodes }) {
    Object.assign(this, { viewer, reasons, exclusionCodes });
    this.desk = new Desk(viewer, owner, {
      show: (state, picture) => this.#show(state, picture),
      apply: (edit) => this.#apply(edit),
      begin: () => this.#select(this.patches.undecided()[0] ?? null),
    });
    this.picker = new Picker(this.desk, (imageId) => `${task}/${imageId}`, () => tell("saved", Date.now()));
    this.hand = { click: (point, event) => this.#click(point, event) };
    this.#buildPanel();
    viewer.use(this.hand);
    viewer.painters.push((context, view) => this.patches.paint(context, view, this.current));
    showExclusionLabels(viewer, () => this.state.exclusion_labels);
    this.desk.outbox.addEventListener("change", () => this.#confirmFixes(), { signal: viewer.signal });
  }

  #buildPanel() {
    const { viewer, reasons } = this;
    const toggle = (label, key, name, description, after) => {
      const flip = () => {
        control.ariaPressed = String((this[name] = !this[name]));
        if (this.desk.ready) after();
      };
      const control = viewer.command(label, [key], flip, { description });
      return control;
    };
    this.progress = element("progress");
    this.summary = note();
    this.proposals = element("div", { className: "group" });
    this.accept = viewer.command("✓ Accept", ["A"], () => this.#judge(this.current), {
      description: "Accept this patch as it now looks, and go to the next",
    });
    const reject = (reason) => this.#judge(this.current, reason);
    this.reject = viewer.command("✕ Reject", ["R"], () => reject(this.#plainReason(this.current)), {
      description: "Reject this patch, and go to the next",
    });
    const why = reasons.map((reason, i) =>
      viewer.command(reason, [`${i + 1}`], () => reject(reason), { description: `Reject: ${reason}` }),
    );
    this.judging = element(
      "div",
      { className: "group" },
      row(this.accept, this.reject),
      element("div", { className: "reasons" }, ...why),
    );
    this.stepping = row(
      viewer.command("Skip", ["N"], () => this.#advance(), { description: "Go to the next undecided patch" }),
      viewer.command("Accept the rest", ["Shift+A"], () => this.#acceptRest(), {
        description: "Accept every undecided patch",
      }),
    );
    this.fixing = element(
      "div",
      { className: "group" },
      element("h2", {}, "Fix, then accept"),
      ...maskTools(viewer, {
        changed: (runs, value) => this.#record(this.patches.correct(runs, value)),
        imageId: () => this.state.image_id,
        editable: (row, col) => this.#allowsPainting(this.patches.at(row, col)),
      }),
    );
    const restore = (indices) => this.#assignExclusions(indices, 0);
    const [reasonChoice, exclusionTools] = regionTools(viewer, Object.keys(this.exclusionCodes), {
      exclude: ({ reason, points }) => {
        const code = this.exclusionCodes[reason];
        this.#assignExclusions(this.patches.exclusions.selectPolygon(points, code), code);
      },
      restore,
    });
    this.excluding = element(
      "div",
      { className: "group" },
      row(element("h2", {}, "Leave out as"), reasonChoice),
      exclusionTools,
      viewer.addTool("Choose patches", "Esc", this.hand, "Put the tool down, to click on patches"),
    );
    this.updateRefusalNotice = createRefusalNotice(viewer, restore);
    const step = (key) => this.#step(STEPS[key]);
    viewer.keys.bind(Object.keys(STEPS), "Go to the neighbouring patch", step, { repeats: true });
    viewer.keys.describe("Click", "Choose a patch; click it again to accept, and again to reject");
    viewer.keys.describe("Right-click", "Reject a patch");
    viewer.panel.append(
      row(this.picker.select),
      this.progress,
      this.summary,
      this.proposals,
      this.judging,
      this.stepping,
      this.desk.undoControls(),
      row(
        toggle("Close-up", "G", "closeUp", "Zoom to each patch in turn", () => this.#frame()),
        toggle("Uncertainty", "U", "uncertain", "Show the model's uncertainty", () => this.#showUncertainty()),
      ),
      this.fixing,
      this.excluding,
      element("div", { className: "push" }),
      this.picker.nextButton,
    );
  }

  #show(state, picture) {
    this.state = state;
    this.patches = new Patches(state, [picture.height, picture.width]);
    this.current = this.lastChosen = null;
    const { mask, exclusions } = this.patches;
    this.viewer.show({ picture, mask, exclusions, nmPerPx: state.nm_per_px });
    this.viewer.use(this.hand);
    this.judging.hidden = this.excluding.hidden = state.closed;
    this.stepping.hidden = state.closed || state.whole;
    this.fixing.hidden = state.closed || !state.can_fix;
    this.accept.firstChild.textContent = state.whole ? "✓ Pass" : "✓ Accept";
    this.reject.firstChild.textContent = state.whole ? "✕ Fail" : "✕ Reject";
    this.#showUncertainty();
    if (state.closed) this.viewer.say("This round is closed. Its verdicts can no longer be changed.");
  }

  async #showUncertainty() {
    const { layers } = this.viewer;
    const { task } = this.desk;
    const failed = (error) => this.viewer.say(`The uncertainty cannot be shown. ${error.message}`);
    const overlay = this.uncertain && (await bitmap(`${task}/uncertainty`).catch(failed));
    if (task !== this.desk.task) return;
    layers.overlay = this.uncertain && overlay;
    layers.refresh("overlay");
  }

  #apply({ verdicts }) {
    const { byNumber } = this.patches;
    const hasPixels = ({ fix, exclusions }) => fix || exclusions;
    const changesPixels = (verdict) => hasPixels(verdict) || hasPixels(byNumber.get(verdict.patch).verdict);
    if (verdicts.some(changesPixels)) this.viewer.layers.refresh("mask");
    const cells = verdicts.map((verdict) => this.patches.record(verdict));
    if (!cells.includes(this.current)) {
      this.current = cells.find((cell) => cell.verdict.verdict === "clear") ?? this.current;
    }
    this.#hasUnconfirmedFix ||= verdicts.some(({ verdict }) => verdict === "fix");
    this.viewer.say("");
    this.viewer.layers.refresh("marks");
    this.#describe();
  }

  #record(verdicts) {
    if (!verdicts.length || this.state.closed) return;
    const before = verdicts.map(({ patch }) => this.patches.byNumber.get(patch).verdict);
    this.desk.edit({ verdicts }, { verdicts: before });
  }

  #assignExclusions(indices, reason) {
    if (!this.desk.ready || this.state.closed) return;
    const verdicts = this.patches.assignExclusions(indices, reason);
    if (verdicts.length) this.#record(verdicts);
    else this.viewer.say("Nothing changed: there is no membrane there in a patch that is yours to decide.");
  }

  /** A rejected patch takes paint only while it is chosen, so that a stray stroke leaves it alone. */
  #allowsPainting(cell) {
    if (cell.verdict.verdict !== "reject" || cell === this.current) return cell.open;
    if (this.viewer.message.hidden) this.viewer.say("To fix a rejected patch, choose it first with the arrow keys.");
    return false;
  }

  /** If fixing was turned off while this image was open, the server stored the last fixes as half-done. */
  async #confirmFixes() {
    if (!this.#hasUnconfirmedFix || this.desk.outbox.count) return;
    this.#hasUnconfirmedFix = false;
    const settings = await get("review-settings").catch(() => null);
    if (settings?.can_fix !== false || !this.state.can_fix || !this.desk.ready) return;
    await this.desk.open(this.desk.task);
    this.viewer.say("Fixing has been turned off for this study. Accept or reject the patches that you were fixing.");
  }

  #accepted({ patch, verdict: { fix, exclusions } }) {
    return { patch, verdict: fix ? "fix" : "accept", fix, exclusions };
  }

  /** With no reason given: "missed membrane" (the first) where the model drew none, else "other" (the last). */
  #plainReason(cell) {
    return cell?.asked ? this.reasons.at(-1) : this.reasons[0];
  }

  /** Accepts a patch, or with a reason rejects it. */
  #judge(cell, reason = null, { advance = true } = {}) {
    if (!this.desk.ready || this.state.closed) return;
    if (!cell) return this.viewer.say("All decided. To change a verdict, choose its patch first, or undo.");
    if (!cell.open) return this.viewer.say(`This patch needs no verdict from you: ${this.patches.describe(cell)}.`);
    const { patch, exclusions } = cell.verdict;
    this.#record([reason ? { patch, verdict: "reject", reason, exclusions } : this.#accepted(cell)]);
    if (advance) this.#advance();
  }

  #acceptRest() {
    if (!this.desk.ready || this.state.closed) return;
    this.#record(this.patches.undecided().map((cell) => this.#accepted(cell)));
    this.#advance();
  }

  #click(point, event) {
    const cell = this.patches.at(...point.map(Math.round));
    if (!cell) return;
    const again = cell === this.current;
    this.#select(cell);
    const accepted = ["accept", "fix"].includes(cell.verdict.verdict);
    if (event.button === 2 || (again && accepted)) this.#judge(cell, this.#plainReason(cell), { advance: false });
    else if (again) this.#judge(cell, null, { advance: false });
  }

  #advance() {
    if (!this.desk.ready) return;
    const open = this.patches.undecided();
    this.#select(open.find((cell) => cell.patch > this.current?.patch) ?? open[0] ?? null);
    if (!open.length) this.viewer.say("All decided. Look for membrane that the mask missed, then press Enter.");
  }

  #step([rows, cols]) {
    if (!this.desk.ready) return;
    if (!this.current) return this.#select(this.lastChosen ?? this.patches.all[0]);
    const [top, left, bottom, right] = this.current.box;
    const cell = this.patches.at([top - 1, top, bottom][rows + 1], [left - 1, left, right][cols + 1]);
    if (cell) this.#select(cell);
  }

  #select(cell) {
    this.current = cell;
    this.lastChosen = cell ?? this.lastChosen;
    if (this.closeUp) this.#frame();
    else if (cell) this.viewer.view.reveal(cell.box);
    this.viewer.layers.refresh("marks");
    this.#describe();
  }

  #frame() {
    if (this.closeUp && this.current && !this.state.whole) this.viewer.view.frame(this.current.box, CLOSE_UP_MARGIN);
    else this.viewer.view.fit();
  }

  #describe() {
    const { patches, state } = this;
    const [accepted, fixed, rejected] = ["accept", "fix", "reject"].map((name) => patches.having(name).length);
    const open = patches.undecided().length;
    Object.assign(this.progress, { max: accepted + fixed + rejected + open || 1, value: accepted + fixed + rejected });
    this.summary.textContent = state.whole
      ? "Held out: one verdict for the whole image."
      : `${open} undecided · ${rejected} rejected\n${accepted} accepted unchanged · ${fixed} fixed`;
    this.picker.mark(open === 0);
    this.updateRefusalNotice(state.refusal, !state.closed);
    const patch = this.current?.patch;
    this.proposals.replaceChildren(
      ...(state.proposals[patch] ?? []).map(({ fix, exclusions, ...verdict }, i) => {
        const text = `Reader ${i + 1}: ${verdictText(verdict)}`;
        if (verdict.verdict === "reject" || !(fix || exclusions)) return note(text);
        const show = () => this.#record([{ patch, verdict: "clear", fix, exclusions }]);
        return button(`${text}${fix ? "" : " with changes"}. Show it`, show);
      }),
    );
  }
}
