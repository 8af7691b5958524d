// The mode for manual measurement: lines on the raw image, at suggested random sites.
import { Desk } from "./desk.js";
import { button, element, note, row } from "./dom.js";
import { holdBackPageButtons } from "./holdback.js";
import { Lines, lengthPx } from "./lines.js";
import { COLOURS, circle, label, strokePath } from "./marks.js";
import { Picker } from "./picker.js";
import { post } from "./server.js";
import { edgeDiagram } from "./edges.js";
import { inViewer } from "./viewer.js";

export default inViewer(start);

const SITE_MARGIN = 3.5;
const NEAR_SITE = 1.5; // in radii
const ODD_LENGTH = 2.5; // times the median, either way: more likely a slip of the hand than membrane

function start(viewer, tell, data) {
  const calipers = new Calipers(viewer, tell, data);
  if (!data.queue) calipers.desk.open(data.task);
  return (queue) => calipers.picker?.update(queue);
}

class Calipers {
  state = null;
  /** Another reader's lines, while they are being checked. */
  checking = null;
  site = -1;

  constructor(viewer, tell, { owner, task, wanted, fewest, queue }) {
    Object.assign(this, { viewer, wanted, fewest });
    this.desk = new Desk(viewer, owner, {
      show: (state, picture) => this.#show(state, picture),
      apply: (edit) => this.#apply(edit),
    });
    const rerunPage = () => tell("saved", Date.now());
    if (queue) {
      this.picker = new Picker(this.desk, (imageId) => `${task}/${imageId}`, rerunPage);
    } else {
      holdBackPageButtons(viewer, this.desk.outbox);
      this.desk.outbox.addEventListener("committed", () => this.state?.finished && rerunPage(), { signal: viewer.signal });
    }
    viewer.painters.push((context, view) => this.#paintSites(context, view));
    this.lines = new Lines(viewer, { text: (px) => this.#length(px), changed: (line, ends) => this.#set(line, ends) });

    this.progress = element("progress", { max: wanted });
    this.summary = note();
    this.measuring = element(
      "div",
      { className: "group" },
      viewer.command("Next site", ["N"], () => this.#nextSite(), { description: "Zoom to the next suggested site" }),
      viewer.command("Delete line", ["Delete", "Backspace"], () => this.#set(this.lines.selected, null), {
        description: "Delete the yellow line",
      }),
      this.desk.undoControls(() => !this.measuring.hidden),
      note(
        "In each circle, drag a perpendicular line across the membrane. Skip circles with no peripheral loop. " +
          "Drag a line's end or middle to move it. Hold Space to pan.",
      ),
      edgeDiagram(),
    );
    this.finish = button("", () => this.#finish());
    this.check = button("Check the first reading", () => this.#check());
    this.confirming = row(
      button("Confirm it", () => this.#confirm()),
      button("Go back", () => this.desk.open(this.desk.task)),
    );
    viewer.panel.append(
      this.progress,
      this.summary,
      this.check,
      this.confirming,
      this.measuring,
      element("div", { className: "push" }),
      this.finish,
    );
    if (!this.picker) return;
    viewer.panel.prepend(row(this.picker.select));
    viewer.panel.append(this.picker.nextButton);
  }

  #show(state, picture) {
    Object.assign(this, { state, checking: null, site: -1 });
    Object.assign(this.lines, { all: new Map(Object.entries(state.lines)), selected: null });
    this.viewer.show({ picture, nmPerPx: state.nm_per_px });
    this.#describe();
  }

  #apply({ line, ends, finished }) {
    if (!line) this.state.finished = finished;
    else if (ends) this.lines.all.set(line, ends);
    else this.lines.all.delete(line);
    if (!line) this.state.confirmed_by = null;
    this.viewer.say("");
    this.#describe();
  }

  #set(line, ends) {
    const before = this.lines.all.get(line) ?? null;
    if (!this.measuring.hidden && (ends || before)) this.desk.edit({ line, ends }, { line, ends: before });
  }

  /** The lines' lengths in pixels, shortest first, and those among them that are far from the rest. */
  #lengths() {
    const all = [...this.lines.all.values()].map(lengthPx).sort((a, b) => a - b);
    const median = all[(all.length - 1) >> 1];
    const odd = all.length < this.fewest ? [] : all.filter((px) => Math.max(px / median, median / px) > ODD_LENGTH);
    return { all, odd: odd.map((px) => this.#length(px)).join(", ") };
  }

  #finish() {
    const { finished } = this.state;
    const { odd } = this.#lengths();
    if (!finished && odd && !confirm(`Far from your other lines: ${odd}. Count them in the mean all the same?`)) return;
    this.desk.edit({ finished: !finished });
  }

  async #check() {
    const { state } = this;
    try {
      const lines = await post(`${this.desk.task}/check`, { reader: state.to_confirm });
      if (state !== this.state) return;
      this.checking = lines;
      this.lines.all = new Map(Object.entries(lines));
      this.#describe();
    } catch (error) {
      this.viewer.say(error.message);
    }
  }

  async #confirm() {
    const { state } = this;
    try {
      await post(`${this.desk.task}/confirm`, { reader: state.to_confirm, seen: this.checking });
      if (state !== this.state) return;
      this.confirming.hidden = true;
      this.picker?.mark(true);
      this.viewer.say(this.picker ? "Confirmed. Press Enter for the next image." : "Confirmed.");
    } catch (error) {
      this.viewer.say(error.message);
    }
  }

  #length(px) {
    return this.state.nm_per_px ? `${Math.round(px * this.state.nm_per_px)} nm` : `${px.toFixed(1)} px`;
  }

  #describe() {
    const { state, checking, wanted } = this;
    const count = this.lines.all.size;
    this.progress.value = count;
    const { all, odd } = this.#lengths();
    const remarks = [
      `${count} of ${wanted} lines`,
      count > 1 && `Mean ${this.#length(all.reduce((sum, px) => sum + px) / count)}`,
      odd && `⚠ Far from the others: ${odd}`,
      checking && `Measured by ${state.to_confirm}.`,
      !checking && state.finished && (state.confirmed_by ? `Confirmed by ${state.confirmed_by}.` : "Finished."),
      !checking && !state.blind && "Unblinded: you had seen another value for this image.",
      !count && state.to_confirm && "A colleague has measured this image. Check it, or first measure it blind.",
      !state.nm_per_px && "The image has no scale yet. Your lines will count once it has.",
    ];
    this.summary.textContent = remarks.filter(Boolean).join("\n");
    this.measuring.hidden = Boolean(checking) || state.finished;
    this.confirming.hidden = !checking;
    this.check.hidden = Boolean(checking) || !state.to_confirm || (count > 0 && !state.finished);
    this.finish.hidden = Boolean(checking);
    this.finish.disabled = count > 0 && count < this.fewest;
    const early = count >= this.fewest && count < wanted ? ` with ${count} lines` : "";
    this.finish.textContent = state.finished ? "Reopen to change" : count ? `Finish${early}` : "Nothing to measure here";
    this.finish.classList.toggle("primary", !state.finished && count >= wanted);
    if (!checking && (count || state.finished)) this.picker?.mark(state.finished);
    else this.picker?.nextButton.classList.remove("primary");
    this.viewer.use(this.measuring.hidden ? {} : this.lines);
  }

  /** The sites that no line has yet. A line counts for its nearest site only. */
  #openSites() {
    const open = new Set(this.state.sites);
    for (const [first, last] of this.lines.all.values()) {
      const gap = (site) => lengthPx([[site.row, site.col], first.map((value, axis) => (value + last[axis]) / 2)]);
      const [nearest] = [...open].sort((a, b) => gap(a) - gap(b));
      if (nearest && gap(nearest) <= NEAR_SITE * nearest.radius_px) open.delete(nearest);
    }
    return [...open];
  }

  #nextSite() {
    if (!this.desk.ready) return;
    const open = this.#openSites();
    const site = open.find((each) => this.state.sites.indexOf(each) > this.site) ?? open[0];
    if (!site) return this.viewer.view.fit();
    this.site = this.state.sites.indexOf(site);
    const { row, col, radius_px: radius } = site;
    this.viewer.view.frame([row - radius, col - radius, row + radius, col + radius], SITE_MARGIN);
  }

  #paintSites(context, view) {
    if (this.measuring.hidden) return;
    for (const site of this.#openSites()) {
      const [x, y] = view.toScreen([site.row, site.col]);
      const radius = site.radius_px * view.zoom;
      strokePath(context, circle([x, y], radius), COLOURS.purple, { width: 2, dash: [6, 4] });
      label(context, `${this.state.sites.indexOf(site) + 1}`, x - 4, y - radius);
    }
  }
}
