// The stretches that are excluded from measurement: one reason code per pixel, 0 where there is none.
// Exclusions are encoded as { reason: runs }, and extend beyond the mask so that they outlast edits to it.
import { label } from "./marks.js";
import { indicesOf, Mask, runsOf } from "./mask.js";

// Values of ExclusionReason in gbmcore/imaging/segmentation.py.
export const IMAGE_REFUSED = 4;
const OBLIQUE = 13;

const LABEL_SEARCH_STEP_PX = 5;
const LABEL_SPACING_PX = 320;
const LABEL_SIZE_PX = [170, 20];

export class Exclusions {
  constructor([height, width], encoded = {}) {
    Object.assign(this, { height, width, pixels: new Uint8Array(height * width) });
    this.assign(encoded);
  }

  assign(encoded) {
    for (const [reason, runs] of Object.entries(encoded)) Mask.prototype.fill.call(this, runs, Number(reason));
  }

  /** Encodes the current reasons at `indices`, 0 included, so that assigning the result undoes an edit. */
  encodeAt(indices) {
    const groups = Map.groupBy(indices, (index) => this.pixels[index]);
    return Object.fromEntries([...groups].map(([reason, group]) => [reason, runsOf(group)]));
  }

  /** Encodes the exclusions inside a box, with indices relative to the box. */
  crop([top, left, bottom, right]) {
    const encoded = {};
    for (let row = top, index = 0; row < bottom; row++) {
      for (let col = left; col < right; col++, index++) {
        const reason = this.pixels[row * this.width + col];
        if (!reason) continue;
        encoded[reason] ??= [];
        const runs = encoded[reason];
        if (runs.at(-2) + runs.at(-1) === index) runs[runs.length - 1]++;
        else runs.push(index, 1);
      }
    }
    return encoded;
  }

  paste([top, left, bottom, right], encoded) {
    const { pixels, height, width } = new Exclusions([bottom - top, right - left], encoded);
    for (let row = 0; row < height; row++) {
      this.pixels.set(pixels.subarray(row * width, (row + 1) * width), (top + row) * this.width + left);
    }
  }

  selectReason(reason) {
    return [...indicesOf(this.crop([0, 0, this.height, this.width])[reason] ?? [])];
  }

  /** Returns the indices of the connected region that has the same reason as `point`. */
  selectStretch(point) {
    const { pixels, height, width } = this;
    const [row, col] = point.map(Math.round);
    const reason = row >= 0 && row < height && col >= 0 && col < width && pixels[row * width + col];
    if (!reason) return [];
    const visited = new Uint8Array(pixels.length);
    const indices = [];
    const visit = (index) => {
      if (pixels[index] !== reason || visited[index]) return;
      visited[index] = 1;
      indices.push(index);
    };
    visit(row * width + col);
    for (const index of indices) {
      visit(index - width);
      visit(index + width);
      if (index % width > 0) visit(index - 1);
      if (index % width < width - 1) visit(index + 1);
    }
    return indices;
  }

  /** Returns the indices inside a polygon (even-odd rule) that assigning `reason` would change. */
  selectPolygon(points, reason) {
    const indices = [];
    for (let row = 0; row < this.height; row++) {
      const crossings = [];
      for (const [i, [row1, col1]] of points.entries()) {
        const [row0, col0] = points.at(i - 1);
        if (row0 <= row !== row1 <= row) crossings.push(col0 + ((row - row0) * (col1 - col0)) / (row1 - row0));
      }
      crossings.sort((a, b) => a - b);
      for (let i = 0; i < crossings.length; i += 2) {
        const end = Math.min(crossings[i + 1], this.width);
        for (let col = Math.max(Math.ceil(crossings[i]), 0); col < end; col++) indices.push(row * this.width + col);
      }
    }
    // An oblique cut still counts in the harmonic mean, so it must not replace another exclusion.
    return indices.filter((index) => (reason === OBLIQUE ? !this.pixels[index] : this.pixels[index] !== reason));
  }

  /** Whether any pixel of `mask` is not excluded, which is what lifts a refusal. */
  leavesMembrane(mask) {
    return mask.pixels.some((value, index) => value && !this.pixels[index]);
  }
}

/** Writes the reason beside the excluded stretches in view. `getLabels()` returns { reason: text }. */
export function showExclusionLabels(viewer, getLabels) {
  viewer.painters.push((context, view) => {
    const { mask, exclusions, style } = viewer.layers;
    if (!mask || !exclusions || style === "hidden") return;
    // The search grid is fixed to the image, so that labels do not move when the view is panned.
    const step = Math.ceil(LABEL_SEARCH_STEP_PX / view.zoom);
    const [top, left] = view.toImage(0, LABEL_SIZE_PX[1]).map((value) => Math.max(Math.ceil(value / step), 0) * step);
    const [bottom, right] = view.clamp(view.toImage(view.width, view.height));
    const placed = [];
    for (let row = top; row < bottom; row += step) {
      for (let col = left; col < right; col += step) {
        const reason = mask.pixels[row * mask.width + col] && exclusions.pixels[row * mask.width + col];
        if (!reason) continue;
        const [x, y] = view.toScreen([row, col]);
        const isCrowded = (other) =>
          (other.reason === reason && Math.hypot(other.x - x, other.y - y) < LABEL_SPACING_PX) ||
          (Math.abs(other.x - x) < LABEL_SIZE_PX[0] && Math.abs(other.y - y) < LABEL_SIZE_PX[1]);
        if (!placed.some(isCrowded)) placed.push({ reason, x, y });
      }
    }
    for (const { reason, x, y } of placed) label(context, getLabels()[reason], x + 4, y - 6, "#f7b6dc", view.width);
  });
}
