// The stage in which a reader judges each detected glomerulus with one key, and clicks on the missed ones.
import { element, note, randomId, row } from "./dom.js";
import { rectangle, strokePath } from "./marks.js";
import { computeBox, createPath, findItemAt, GLOMERULUS_KINDS, KINDS } from "./slide_labels.js";
import { buildSlideUrl } from "./tiles.js";

const VERDICTS = [
  ["glomerulus", "Open", ["O", "1"]],
  ["sclerotic_glomerulus", "Sclerotic", ["S", "2"]],
  ["not_glomerulus", "Not a glomerulus", ["X", "3"]],
];
const CLICK_RADIUS_NM = 80_000;
const CIRCLE_VERTEX_COUNT = 24;
const MIN_THUMBNAIL_NM = 300_000;
const THUMBNAIL_MARGIN = 1.4;
const FIELD_MARGIN = 3;

export class GalleryStage {
  /** The detections and the labelled glomeruli, by key, in the gallery's order. */
  #items = new Map();
  #currentKey = null;

  constructor(viewer, labels) {
    Object.assign(this, { viewer, labels, summary: note(), grid: element("div", { className: "gallery" }) });
    viewer.panel.classList.add("wide");
    const buttons = VERDICTS.map(([kind, name, keys]) => viewer.command(name, keys, () => this.#judge(kind)));
    viewer.keys.bind(["←", "→"], "Previous or next glomerulus", (key) => this.#step(key === "→" ? 1 : -1), {
      repeats: true,
    });
    this.completionBox = labels.createCompletionBox("glomeruli_region", () => {
      const count = this.#listUnjudged().length;
      if (count) viewer.say(`Judge the remaining ${count} first.`);
      return !count && (this.#listVisible().length > 0 || confirm("Is there really no glomerulus on this slide?"));
    });
    viewer.panel.append(
      row(...buttons),
      this.summary,
      this.grid,
      note("Press F to see the whole slide, and click on each glomerulus that has no outline."),
      element("label", {}, this.completionBox.input, "No glomerulus is missed: the count is final"),
    );
    viewer.use({ cursor: "crosshair", click: (point) => this.#selectOrAdd(point) });
  }

  show(state) {
    this.state = state;
    const marks = state.labels.filter(({ kind }) => GLOMERULUS_KINDS.includes(kind));
    const items = [...state.detections.map((each) => ({ ...each, isDetection: true })), ...marks];
    const getLeft = ({ rings }) => computeBox(rings)[1];
    this.#items.clear();
    this.grid.replaceChildren();
    for (const item of items.sort((a, b) => getLeft(a) - getLeft(b))) this.#addItem(item);
    this.#currentKey = (this.#listUnjudged()[0] ?? this.#items.values().next().value)?.key;
  }

  update() {
    for (const label of this.labels.all) {
      if (GLOMERULUS_KINDS.includes(label.kind) && !this.#items.has(label.key)) this.#addItem(label);
    }
    const counts = { glomerulus: 0, sclerotic_glomerulus: 0, not_glomerulus: 0 };
    for (const item of this.#items.values()) {
      const label = this.labels.get(item.key);
      const { kind } = label ?? item;
      if (label) counts[kind]++;
      item.card.hidden = !label && !item.isDetection;
      item.card.ariaCurrent = String(item.key === this.#currentKey);
      item.card.classList.toggle("judged", Boolean(label));
      item.card.style.setProperty("--kind", KINDS[kind].color);
      item.card.lastChild.textContent = `${VERDICTS.find(([each]) => each === kind)[1]}${label ? " ✓" : "?"}`;
    }
    this.summary.textContent =
      `To judge: ${this.#listUnjudged().length}. Open: ${counts.glomerulus}. ` +
      `Sclerotic: ${counts.sclerotic_glomerulus}.`;
    this.completionBox.update();
  }

  paint(context, view) {
    this.labels.paintOutlines(context, view, ["cortex", ...GLOMERULUS_KINDS]);
    for (const { kind, rings } of this.#listUnjudged()) {
      strokePath(context, createPath(rings, view), KINDS[kind].color, { width: 2, dash: [5, 4] });
    }
    const current = this.#getCurrent();
    if (current) strokePath(context, rectangle(...view.rectangle(current.square)), "#ffffff");
  }

  #addItem(item) {
    const [top, left, bottom, right] = computeBox(item.rings);
    const [row, col] = [(top + bottom) / 2, (left + right) / 2].map(Math.round);
    const minSide = MIN_THUMBNAIL_NM / this.state.nm_per_px;
    const half = Math.round(Math.max(THUMBNAIL_MARGIN * Math.max(bottom - top, right - left), minSide) / 2);
    const src = buildSlideUrl(this.state.slide_id, `squares/${row}/${col}/${2 * half}`);
    const image = element("img", { loading: "lazy", alt: "", src });
    const card = element("button", { type: "button", onclick: () => this.#select(item.key) }, image, element("span"));
    this.#items.set(item.key, { ...item, card, square: [row - half, col - half, row + half, col + half] });
    this.grid.append(card);
  }

  #listVisible() {
    return [...this.#items.values()].filter((item) => item.isDetection || this.labels.get(item.key));
  }

  #listUnjudged() {
    return this.#listVisible().filter(({ key }) => !this.labels.get(key));
  }

  #getCurrent() {
    return this.#listVisible().find(({ key }) => key === this.#currentKey);
  }

  #select(key, { isFramed = true } = {}) {
    const item = this.#items.get(key);
    this.#currentKey = key;
    if (isFramed) this.viewer.view.frame(item.square, FIELD_MARGIN);
    this.update();
    item.card.scrollIntoView({ block: "nearest" });
    this.viewer.layers.refresh("marks");
  }

  #step(offset) {
    const items = this.#listVisible();
    const item = items[items.indexOf(this.#getCurrent()) + offset];
    if (item) this.#select(item.key);
  }

  #judge(kind) {
    const item = this.#getCurrent();
    if (!item) return;
    const wasJudged = Boolean(this.labels.get(item.key));
    this.labels.change({
      key: item.key,
      kind,
      origin: item.origin === "imported" ? "drawn" : item.origin,
      rings: item.rings,
    });
    if (wasJudged) return;
    const items = this.#listVisible();
    const unjudged = this.#listUnjudged();
    const next = unjudged.find((each) => items.indexOf(each) > items.indexOf(item)) ?? unjudged[0];
    if (next) return this.#select(next.key);
    this.#currentKey = null; // so that one key too many changes nothing
    this.update();
    this.viewer.view.fit();
    this.viewer.say("All are judged. Click on any glomerulus that was missed.");
  }

  #selectOrAdd(point) {
    const { view } = this.viewer;
    // A rejected detection may be two glomeruli, each of which is then added with a click.
    const selectable = this.#listVisible().filter(({ key }) => this.labels.get(key)?.kind !== "not_glomerulus");
    const item = findItemAt(selectable, point, view);
    if (item) return this.#select(item.key, { isFramed: false });
    const cortex = this.labels.all.filter(({ kind }) => kind === "cortex");
    if (cortex.length && !findItemAt(cortex, point, view))
      return this.viewer.say("Only the outlined cortex is counted.");
    if (String(view.clamp(point)) !== String(point)) return;
    const radius = CLICK_RADIUS_NM / this.state.nm_per_px;
    const ring = Array.from({ length: CIRCLE_VERTEX_COUNT }, (_, index) => {
      const angle = (2 * Math.PI * index) / CIRCLE_VERTEX_COUNT;
      return [point[1] + radius * Math.cos(angle), point[0] + radius * Math.sin(angle)];
    });
    const key = randomId();
    this.labels.change({ key, kind: "glomerulus", origin: "clicked", rings: [ring] });
    this.#select(key, { isFramed: false });
    this.viewer.say("Added as open. Press S if it is sclerotic, or Z to undo.");
  }
}
