// The tools that change a mask. Each works on the full-resolution pixels, and reports what it changed as
// `changed(runs, value)`: exactly the pixels that took the new value, so the reverse is the undo.
import { element, row, slider } from "./dom.js";
import { COLOURS, circle, polyline, rectangle, strokePath } from "./marks.js";
import { indicesOf, runsOf } from "./mask.js";
import { RETRY_MS, post } from "./server.js";

const SIZES_PX = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128];
const FIRST_SIZE_PX = 12;

/** One change in the making. */
class Change {
  indices = [];

  constructor(viewer, value, editable) {
    Object.assign(this, { layers: viewer.layers, mask: viewer.layers.mask, value, editable });
  }

  /** Whether the pixel changed. */
  set(row, col) {
    const { pixels, height, width } = this.mask;
    if (row < 0 || col < 0 || row >= height || col >= width) return false;
    if (pixels[row * width + col] === this.value || !this.editable(row, col)) return false;
    pixels[row * width + col] = this.value;
    this.indices.push(row * width + col);
    return true;
  }

  /** Puts the pixels back, and gives their runs. */
  withdraw() {
    const runs = runsOf(this.indices);
    this.mask.fill(runs, 1 - this.value);
    this.layers.refresh("mask");
    return runs;
  }
}

/** An odd brush is centred on a pixel and an even one on a corner, so each is exactly its size across. */
function centreOf(point, size) {
  return point.map((value) => (size % 2 ? Math.round(value) : Math.floor(value) + 0.5));
}

function stamp(change, point, size) {
  const [row0, col0] = centreOf(point, size);
  const radius = size / 2;
  for (let row = Math.ceil(row0 - radius); row <= row0 + radius; row++) {
    const reach = Math.sqrt(radius ** 2 - (row - row0) ** 2);
    for (let col = Math.ceil(col0 - reach); col <= col0 + reach; col++) change.set(row, col);
  }
}

export function brush(viewer, value, { begin, finish, size }) {
  let change, last;
  return {
    cursor: "crosshair",
    down(point) {
      change = begin(value);
      last = point;
      this.move(point);
    },
    move(point) {
      const [rows, cols] = [point[0] - last[0], point[1] - last[1]];
      const steps = Math.ceil(Math.hypot(rows, cols) / Math.max(0.5, size() / 16)) || 1;
      for (let i = 1; i <= steps; i++) {
        stamp(change, [last[0] + (rows * i) / steps, last[1] + (cols * i) / steps], size());
      }
      last = point;
      viewer.layers.refresh("mask");
    },
    up: () => finish(change),
    cancel: () => change.withdraw(),
    paint(context, view) {
      if (!viewer.pointer) return;
      const [x, y] = view.toScreen(centreOf(view.toImage(...viewer.pointer), size()));
      const radius = (size() * view.zoom) / 2;
      const outline = size() > 3 ? circle([x, y], radius) : rectangle(x - radius, y - radius, 2 * radius, 2 * radius);
      strokePath(context, outline, COLOURS.white, { width: 1, dash: value ? [] : [3, 3] });
    },
  };
}

function pieceRemover({ begin, finish }) {
  return {
    cursor: "pointer",
    click(point) {
      const change = begin(0);
      const frontier = [point.map(Math.round)].filter((pixel) => change.set(...pixel));
      while (frontier.length) {
        const [row0, col0] = frontier.pop();
        for (let row = row0 - 1; row <= row0 + 1; row++) {
          for (let col = col0 - 1; col <= col0 + 1; col++) if (change.set(row, col)) frontier.push([row, col]);
        }
      }
      finish(change);
    },
  };
}

/** A tool that follows a free line on screen, and hands over its points at the end. */
export function freehand(viewer, colour, drawn) {
  let points = [];
  return {
    cursor: "crosshair",
    down: (point) => (points = [viewer.view.clamp(point)]),
    move: (point) => points.push(viewer.view.clamp(point)),
    up: (gesture) => drawn(points.splice(0), gesture),
    cancel: () => (points = []),
    paint: (context, view) => strokePath(context, polyline(points.map((point) => view.toScreen(point))), colour),
  };
}

function tracer(viewer, { begin, finish, imageId, journalTrace }) {
  const snap = async (points) => {
    const change = begin(1);
    const { mask } = change;
    const wanted = () => mask === viewer.layers.mask && !viewer.signal.aborted;
    const journal = journalTrace?.(points);
    try {
      while (wanted()) {
        try {
          const { runs } = await post(`images/${imageId()}/snap`, { points });
          if (!wanted()) break;
          viewer.say("");
          for (const index of indicesOf(runs)) change.set(Math.floor(index / mask.width), index % mask.width);
          return finish(change);
        } catch (error) {
          if (!wanted()) break;
          if (!error.passing) return viewer.say(`This stroke could not be snapped. ${error.message}`);
          viewer.say(`${error.message} Stay on this image, and your stroke will be snapped once that is over.`);
          await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
        }
      }
      viewer.say("Your last traced stroke was not kept, as you left its image before it was snapped.");
    } finally {
      if (viewer.signal.aborted) journal?.release();
      else journal?.replaceEdits([]);
    }
  };
  const confirmLeaving = (event) => !journalTrace && viewer.snapping.size && event.preventDefault();
  addEventListener("beforeunload", confirmLeaving, { signal: viewer.signal });
  return freehand(viewer, COLOURS.yellow, (points) => {
    if (points.length < 2) return;
    const snapping = snap(points).finally(() => viewer.snapping.delete(snapping));
    viewer.snapping.add(snapping);
  });
}

/** Returns the brush's size slider as `control`, and `size()`, its value in pixels. */
export function createSizeControl(viewer) {
  const shown = element("output");
  const range = { min: 0, max: SIZES_PX.length - 1, value: SIZES_PX.indexOf(FIRST_SIZE_PX) };
  const sizes = slider("Size", range, () => resize(0));
  const input = sizes.querySelector("input");
  const size = () => SIZES_PX[input.valueAsNumber];
  const resize = (steps) => {
    input.valueAsNumber += steps;
    shown.value = `${size()} px`;
    viewer.layers.refresh("marks");
  };
  sizes.append(shown);
  resize(0);
  viewer.keys.bind(["[", "]"], "Smaller or larger brush", (key) => resize(key === "[" ? -1 : 1), { repeats: true });
  return { control: sizes, size };
}

/**
 * The controls of all four tools. `editable(row, col)` may keep them off part of the mask.
 * `journalTrace(points)` stores a stroke in a deferred stream of the outbox, and returns that stream.
 */
export function maskTools(viewer, { changed, imageId, journalTrace, editable = () => true }) {
  const { control: sizes, size } = createSizeControl(viewer);
  const work = {
    size,
    imageId,
    journalTrace,
    begin: (value) => new Change(viewer, value, editable),
    finish(change) {
      const runs = change.withdraw();
      if (runs.length && change.mask === viewer.layers.mask) changed(runs, change.value);
    },
  };
  return [
    row(
      viewer.addTool("Brush", "B", brush(viewer, 1, work), "Brush"),
      viewer.addTool("Eraser", "E", brush(viewer, 0, work), "Eraser"),
    ),
    sizes,
    row(
      viewer.addTool("Trace", "T", tracer(viewer, work), "Trace the middle of a membrane, and snap to its edges"),
      viewer.addTool("Delete piece", "D", pieceRemover(work), "Delete a piece of the mask with one click"),
    ),
  ];
}
