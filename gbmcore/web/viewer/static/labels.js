// The painted labels of the barrier: deposits by site, and the stretches on which slits cannot be resolved.

const DEPOSIT_FILL_ALPHA = 0x48;
const HATCH_COLOR = 0xb0ffffff; // little-endian RGBA
const HATCH_PERIOD_PX = 7;
const HATCH_WIDTH_PX = 2;

/** One brush stroke in progress, which assigns `value` in a label image wherever `isEditable(index)`. */
export class LabelStroke {
  #previous = new Map();

  constructor(layers, image, value, isEditable = () => true) {
    Object.assign(this, { layers, image, value, isEditable });
  }

  set(row, col) {
    const { pixels, height, width } = this.image;
    const index = row * width + col;
    if (row < 0 || col < 0 || row >= height || col >= width) return;
    if (pixels[index] === this.value || !this.isEditable(index)) return;
    if (!this.#previous.has(index)) this.#previous.set(index, pixels[index]);
    pixels[index] = this.value;
    this.layers.refresh("labels");
  }

  /** Reverts the stroke, and returns the indices that it had changed. */
  withdraw() {
    for (const [index, value] of this.#previous) this.image.pixels[index] = value;
    this.layers.refresh("labels");
    return [...this.#previous.keys()];
  }
}

/** Returns the shader of the labels layer. Each of `sites` has a `value` and an `rgb` color. */
export function createLabelShader(mask, deposits, unresolved, sites) {
  const colors = [];
  for (const { value, rgb } of sites) colors[value] = rgb[0] | (rgb[1] << 8) | (rgb[2] << 16);
  const getSite = (row, col) => (row < 0 || col < 0 ? 0 : deposits.pixels[row * mask.width + col]);
  return (screen, rows, cols) => {
    const width = cols.length - 2;
    for (let y = 1; y < rows.length - 1; y++) {
      const row = rows[y];
      for (let x = 1; row >= 0 && x <= width; x++) {
        const col = cols[x];
        if (col < 0) continue;
        const index = row * mask.width + col;
        const site = deposits.pixels[index];
        const screenIndex = (y - 1) * width + x - 1;
        if (mask.pixels[index] && unresolved.pixels[index] && (x + y) % HATCH_PERIOD_PX < HATCH_WIDTH_PX) {
          screen[screenIndex] = HATCH_COLOR;
        } else if (site) {
          const isInterior =
            getSite(rows[y - 1], col) === site &&
            getSite(rows[y + 1], col) === site &&
            getSite(row, cols[x - 1]) === site &&
            getSite(row, cols[x + 1]) === site;
          screen[screenIndex] = colors[site] | ((isInterior ? DEPOSIT_FILL_ALPHA : 0xff) << 24);
        }
      }
    }
  };
}
