// One image's patches: the reader's verdicts and corrections, and how they look on the grid.
import { Exclusions } from "./exclusions.js";
import { COLOURS, label, rectangle, strokePath } from "./marks.js";
import { Mask, indicesOf } from "./mask.js";

// Each has its own shape as well as its own colour.
const LOOKS = {
  accept: { sign: "✓", text: "accepted", colour: COLOURS.sky, dash: [] },
  fix: { sign: "✎✓", text: "fixed", colour: "#3fd6ab", dash: [] },
  reject: { sign: "✕", text: "rejected", colour: "#ff8b3d", dash: [7, 5] },
  carried: { sign: "●", text: "accepted earlier", colour: COLOURS.sky },
  fixing: { sign: "✎", text: "being fixed", colour: COLOURS.white },
  asked: { sign: "?", text: "undecided", colour: COLOURS.white },
  empty: { text: "nothing to decide" },
};
const TEXT_FROM_PX = 110;

export function verdictText({ verdict, reason }) {
  return reason ?? LOOKS[verdict].text;
}

export class Patches {
  /** `state.patches` holds { patch, box, asked, carried, open } in reading order. */
  constructor(state, shape) {
    this.all = state.patches;
    this.predicted = new Mask(shape, state.mask);
    this.mask = new Mask(shape, state.mask);
    this.predictedExclusions = new Exclusions(shape, state.exclusions);
    this.exclusions = new Exclusions(shape, state.exclusions);
    this.byNumber = new Map(this.all.map((cell) => [cell.patch, cell]));
    this.rows = new Int32Array(shape[0]);
    this.cols = new Int32Array(shape[1]);
    for (const [index, { box }] of this.all.entries()) {
      if (box[1] === 0) this.rows.fill(index, box[0], box[2]);
      if (box[0] === 0) this.cols.fill(index, box[1], box[3]);
    }
    for (const cell of this.all) cell.verdict = { patch: cell.patch, verdict: "clear" };
    for (const verdict of state.verdicts) this.record(verdict);
  }

  at(row, col) {
    return this.all[this.rows[row] + this.cols[col]];
  }

  record(verdict) {
    const cell = this.byNumber.get(verdict.patch);
    if (verdict.fix || cell.verdict.fix) this.mask.paste(cell.box, verdict.fix ?? this.predicted.crop(cell.box));
    if (verdict.exclusions || cell.verdict.exclusions) {
      this.exclusions.paste(cell.box, verdict.exclusions ?? this.predictedExclusions.crop(cell.box));
    }
    cell.verdict = verdict;
    return cell;
  }

  standing({ verdict, asked, carried }) {
    if (carried) return "carried";
    if (verdict.verdict !== "clear") return verdict.verdict;
    return verdict.fix ? "fixing" : asked || verdict.exclusions ? "asked" : "empty";
  }

  having(...standings) {
    return this.all.filter((cell) => standings.includes(this.standing(cell)));
  }

  undecided() {
    return this.having("asked", "fixing");
  }

  describe(cell) {
    return cell.verdict.reason ?? LOOKS[this.standing(cell)].text;
  }

  /** Changes the mask, and gives the verdicts that hold it: still to be accepted, or still rejected. */
  correct(runs, value) {
    this.mask.fill(runs, value);
    return this.#selectCells(indicesOf(runs)).map(({ box, verdict }) => {
      const fix = this.mask.crop(box);
      const kept = verdict.verdict === "reject" ? verdict : { ...verdict, verdict: "clear" };
      return { ...kept, fix: String(fix) === String(this.predicted.crop(box)) ? null : fix };
    });
  }

  /** Assigns `reason` to `indices` in open patches, and returns their verdicts, which otherwise stand. */
  assignExclusions(indices, reason) {
    const onMask = indices.filter((index) => this.mask.pixels[index]);
    const cells = new Set(this.#selectCells(onMask).filter((cell) => cell.open));
    for (const index of indices) if (cells.has(this.#getCell(index))) this.exclusions.pixels[index] = reason;
    return [...cells].map(({ box, verdict }) => {
      const exclusions = this.exclusions.crop(box);
      const unchanged = JSON.stringify(exclusions) === JSON.stringify(this.predictedExclusions.crop(box));
      return { ...verdict, exclusions: unchanged ? null : exclusions };
    });
  }

  #getCell(index) {
    return this.at(Math.floor(index / this.mask.width), index % this.mask.width);
  }

  #selectCells(indices) {
    const cells = new Set();
    for (const index of indices) cells.add(this.#getCell(index));
    return [...cells];
  }

  paint(context, view, current) {
    const grid = new Path2D();
    for (const { box } of this.all) grid.rect(...view.rectangle(box));
    context.strokeStyle = "#fff7";
    context.stroke(grid);
    for (const cell of this.all) {
      const { sign, colour, dash } = LOOKS[this.standing(cell)];
      const [x, y, width, height] = view.rectangle(cell.box);
      if (dash) strokePath(context, rectangle(x + 3, y + 3, width - 6, height - 6), colour, { dash, width: 2 });
      const text = dash && width >= TEXT_FROM_PX ? ` ${this.describe(cell)}` : "";
      if (sign) label(context, sign + text, x + 9, y + 18, colour);
    }
    if (!current) return;
    const frame = rectangle(...view.rectangle(current.box));
    strokePath(context, frame, "#000", { width: 7 });
    strokePath(context, frame, COLOURS.white, { width: 3 });
  }
}
