// A slide's labels in the browser. A ring is a list of [x, y] vertices in the slide's own pixels.
import { freehand } from "./brush.js";
import { randomId } from "./dom.js";
import { strokePath } from "./marks.js";
import { selectCorners } from "./regions.js";

// The keys are the values of LabelKind in gbmcore/structures/glomeruli/labels.py.
export const KINDS = {
  glomerulus: { name: "Open glomerulus", color: "#00c896" },
  sclerotic_glomerulus: { name: "Sclerotic glomerulus", color: "#ffb000" },
  not_glomerulus: { name: "Not a glomerulus", color: "#bbbbbb" },
  ifta: { name: "IFTA", color: "#0072b2" },
  not_ifta: { name: "Erase IFTA", color: "#bbbbbb" },
  cortex: { name: "Cortex", color: "#f0e442", dash: [10, 5] },
  glomeruli_region: { name: "Region: all glomeruli outlined", color: "#ffffff", dash: [4, 4] },
  ifta_region: { name: "Region: all IFTA outlined", color: "#56b4e9", dash: [4, 4] },
};
export const GLOMERULUS_KINDS = ["glomerulus", "sclerotic_glomerulus", "not_glomerulus"];

const IFTA_OPACITY = 0.35;
const probe = new OffscreenCanvas(1, 1).getContext("2d");

export function createPath(rings, view) {
  const path = new Path2D();
  for (const ring of rings ?? []) {
    ring.forEach(([x, y], index) => {
      path[index ? "lineTo" : "moveTo"](view.x + x * view.zoom, view.y + y * view.zoom);
    });
    path.closePath();
  }
  return path;
}

/** Returns [top, left, bottom, right] of `rings`. */
export function computeBox(rings) {
  return rings
    .flat()
    .reduce(
      (box, [x, y]) => [Math.min(box[0], y), Math.min(box[1], x), Math.max(box[2], y), Math.max(box[3], x)],
      [Infinity, Infinity, -Infinity, -Infinity],
    );
}

/** Returns the smallest of `items` whose rings enclose the [row, col] `point`. */
export function findItemAt(items, point, view) {
  const computeArea = ([top, left, bottom, right]) => (bottom - top) * (right - left);
  return items
    .filter(({ rings }) => probe.isPointInPath(createPath(rings, view), ...view.toScreen(point), "evenodd"))
    .sort((a, b) => computeArea(computeBox(a.rings)) - computeArea(computeBox(b.rings)))[0];
}

export class SlideLabels {
  /** By key, in the order of their first versions. A deleted one stays, with no kind, so that undo restores its position. */
  #labels = new Map();

  /** `saveEdit(edit, inverse)` applies and saves an undoable edit. */
  constructor(viewer, saveEdit) {
    Object.assign(this, { viewer, saveEdit });
  }

  get all() {
    return [...this.#labels.values()].filter(({ kind }) => kind);
  }

  get(key) {
    const label = this.#labels.get(key);
    return label?.kind ? label : undefined;
  }

  reset({ labels, max_glomerulus_px: maxGlomerulusPx }) {
    this.maxGlomerulusPx = maxGlomerulusPx;
    this.#labels = new Map(labels.map((label) => [label.key, label]));
  }

  applyChanges(changes) {
    for (const change of changes) this.#labels.set(change.key, change);
  }

  /** Sets each of `changes`, or deletes it if it has no kind, as one step of undo. */
  change(...changes) {
    // A claim that the cortex is completely labelled does not carry over to another outline of it.
    const changesCortex = changes.some(({ key, kind }) => (kind ?? this.get(key)?.kind) === "cortex");
    const claims = changesCortex ? this.all.filter(({ key }) => key.startsWith("whole-")) : [];
    changes.push(...claims.map(({ key }) => ({ key })));
    this.saveEdit({ changes }, { changes: changes.map(({ key }) => this.get(key) ?? { key }) });
    if (claims.length) this.viewer.say("The cortex has changed. Tick again what is completely outlined.");
  }

  /** Returns the tool that adds a freehand outline of the kind that `getKind()` names. */
  createLasso(getKind) {
    const { viewer } = this;
    return freehand(viewer, KINDS.cortex.color, (line) => {
      const ring = selectCorners(line, viewer.view).map(([row, col]) => [col + 0.5, row + 0.5]);
      if (ring.length < 3) return viewer.say("Hold the button down and draw around it.");
      const [top, left, bottom, right] = computeBox([ring]);
      if (GLOMERULUS_KINDS.includes(getKind()) && Math.max(bottom - top, right - left) > this.maxGlomerulusPx) {
        return viewer.say("That is too large for a glomerulus. Choose the cortex or a region, and draw it again.");
      }
      this.change({ key: randomId(), kind: getKind(), origin: "drawn", rings: [ring] });
    });
  }

  /** Fills `proposedRings` and the labelled IFTA. This must be the first drawing on `context`. */
  paintIfta(context, view, proposedRings = []) {
    const areas = this.all.filter(({ kind }) => kind === "ifta" || kind === "not_ifta");
    const isReviewed = ({ origin }) => Number(origin === "reviewed");
    const proposals = proposedRings.map((rings) => ({ kind: "ifta", rings }));
    context.fillStyle = KINDS.ifta.color;
    for (const { kind, rings } of [...proposals, ...areas.sort((a, b) => isReviewed(b) - isReviewed(a))]) {
      context.globalCompositeOperation = kind === "ifta" ? "source-over" : "destination-out";
      context.fill(createPath(rings, view), "evenodd");
    }
    Object.assign(context, { globalCompositeOperation: "destination-in", globalAlpha: IFTA_OPACITY });
    context.fillRect(0, 0, view.width, view.height);
    Object.assign(context, { globalCompositeOperation: "source-over", globalAlpha: 1 });
  }

  paintOutlines(context, view, kinds) {
    for (const { kind, rings } of this.all.filter((label) => kinds.includes(label.kind))) {
      strokePath(context, createPath(rings, view), KINDS[kind].color, { width: 2, dash: KINDS[kind].dash });
    }
  }

  /** Returns the checkbox that marks the cortex, or else the whole slide, as completely labelled. */
  createCompletionBox(kind, confirmCompletion) {
    const key = `whole-${kind}`;
    const input = Object.assign(document.createElement("input"), { type: "checkbox" });
    input.onclick = (event) => {
      if (event.detail > 1 || (input.checked && !confirmCompletion())) return event.preventDefault();
      this.change(input.checked ? { key, kind, origin: "drawn" } : { key });
      this.viewer.focus();
    };
    return { input, update: () => Object.assign(input, { checked: Boolean(this.get(key)) }) };
  }
}
