// The stacked canvases. Each is the size of the window on the image, never of the image,
// so painting costs the same for any micrograph.
import { element } from "./dom.js";

// Little-endian RGBA: yellow where the mask is measured, magenta where it is excluded.
const MEASURED = { edge: 0xff42e4f0, fill: 0x5042e4f0, outline: 0 };
const EXCLUDED = { edge: 0xffb860e8, fill: 0x70b860e8, outline: 0 };
const CRISP_FROM_ZOOM = 8;
const NAMES = ["picture", "overlay", "mask", "labels", "marks"];

export class Layers {
  picture = null;
  /** The element that shows a slide, in place of a picture. */
  tiles = null;
  overlay = null;
  mask = null;
  exclusions = null;
  /** A shader `(screen, rows, cols)` that draws label images over the mask. */
  labels = null;
  style = "fill";
  #stale = new Set();
  #buffer = null;

  constructor(view, paintMarks) {
    Object.assign(this, { view, paintMarks });
    this.canvases = Object.fromEntries(NAMES.map((name) => [name, element("canvas", { className: name })]));
  }

  /** Repaints the named layers, or all of them, at the next frame. */
  refresh(...names) {
    if (!this.#stale.size) requestAnimationFrame(() => this.#paint());
    for (const name of names.length ? names : NAMES) this.#stale.add(name);
  }

  #paint() {
    const stale = this.#stale;
    this.#stale = new Set();
    const width = Math.round(this.view.width * devicePixelRatio);
    const height = Math.round(this.view.height * devicePixelRatio);
    if (!width || !height) return;
    const shadeMask = (screen, rows, cols) => shade(screen, this.mask, this.exclusions?.pixels, rows, cols, this.style);
    for (const name of stale) {
      const canvas = this.canvases[name];
      canvas.hidden = name !== "marks" && (!this[name] || (name !== "picture" && this.style === "hidden"));
      if (canvas.hidden) continue;
      if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
      const context = canvas.getContext("2d");
      context.reset();
      context.scale(width / this.view.width, height / this.view.height);
      if (name === "marks") this.paintMarks(context);
      else if (name === "mask") this.#paintPixels(context, width, height, shadeMask);
      else if (name === "labels") this.#paintPixels(context, width, height, this.labels);
      else this.#paintBitmap(context, this[name]);
    }
  }

  #paintBitmap(context, bitmap) {
    const { view } = this;
    context.imageSmoothingEnabled = view.zoom < CRISP_FROM_ZOOM;
    context.imageSmoothingQuality = view.zoom * devicePixelRatio < 0.5 ? "medium" : "low";
    context.drawImage(bitmap, ...view.rectangle([0, 0, ...view.shape]));
  }

  #paintPixels(context, width, height, shader) {
    const { view, mask } = this;
    if (this.#buffer?.width !== width || this.#buffer.height !== height) this.#buffer = new ImageData(width, height);
    // The mask's row or column under each screen pixel, with one more at each end; -1 is off the image.
    const under = (count, cssSize, origin, size) =>
      Int32Array.from({ length: count + 2 }, (_, i) => {
        const index = Math.floor((((i - 0.5) * cssSize) / count - origin) / view.zoom);
        return index >= 0 && index < size ? index : -1;
      });
    const rows = under(height, view.height, view.y, mask.height);
    const cols = under(width, view.width, view.x, mask.width);
    shader(new Uint32Array(this.#buffer.data.buffer).fill(0), rows, cols);
    context.putImageData(this.#buffer, 0, 0);
  }
}

function shade(screen, { pixels, width: stride }, reasons, rows, cols, style) {
  const width = cols.length - 2;
  const isSet = (row, col) => row >= 0 && col >= 0 && pixels[row * stride + col] === 1;
  for (let y = 1; y < rows.length - 1; y++) {
    const row = rows[y];
    if (row < 0) continue;
    for (let x = 1; x <= width; x++) {
      const col = cols[x];
      if (col < 0 || pixels[row * stride + col] === 0) continue;
      const enclosed =
        isSet(rows[y - 1], col) && isSet(rows[y + 1], col) && isSet(row, cols[x - 1]) && isSet(row, cols[x + 1]);
      const colours = reasons?.[row * stride + col] ? EXCLUDED : MEASURED;
      screen[(y - 1) * width + x - 1] = enclosed ? colours[style] : colours.edge;
    }
  }
}
