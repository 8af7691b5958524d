// The filtration slits of an image, and the tool that adds, moves and deletes them.
import { circle, strokePath } from "./marks.js";

const SLIT_COLOR = "#00ff7f";
const MARKER_RADIUS_PX = 5;
const GRIP_RADIUS_PX = 7;
const DRAG_THRESHOLD_PX = 4;

function computeDistance([row0, col0], [row1, col1]) {
  return Math.hypot(row1 - row0, col1 - col0);
}

/** A click adds a slit or deletes the one under it. A drag moves that slit, or else pans. */
export class SlitTool {
  cursor = "crosshair";
  points = [];
  #drag = null;

  /** `onChange(removed, added)` receives the points of a finished gesture. */
  constructor(viewer, onChange) {
    Object.assign(this, { view: viewer.view, onChange });
    viewer.painters.push((context, view) => {
      if (viewer.layers.style === "hidden") return;
      for (const point of this.points) {
        const position = point === this.#drag?.slit ? this.#drag.target : point;
        strokePath(context, circle(view.toScreen(position), MARKER_RADIUS_PX), SLIT_COLOR);
      }
    });
  }

  /** Idempotent, because a slit is identified by its coordinates. */
  applyChange({ removed = [], added = [] }) {
    const replaced = new Set([...removed, ...added].map(String));
    this.points = [...this.points.filter((point) => !replaced.has(String(point))), ...added];
  }

  down(point) {
    const [slit] = this.points
      .filter((each) => computeDistance(each, point) * this.view.zoom <= GRIP_RADIUS_PX)
      .sort((a, b) => computeDistance(a, point) - computeDistance(b, point));
    this.#drag = { start: point, slit, target: slit, hasMoved: false };
  }

  move(point) {
    const { view } = this;
    const drag = this.#drag;
    drag.hasMoved ||= computeDistance(drag.start, point) * view.zoom >= DRAG_THRESHOLD_PX;
    if (!drag.hasMoved) return;
    const [rows, cols] = point.map((value, axis) => value - drag.start[axis]);
    if (drag.slit) drag.target = view.clamp([drag.slit[0] + rows, drag.slit[1] + cols]);
    else view.pan(cols * view.zoom, rows * view.zoom);
  }

  up({ repeated }) {
    const { start, slit, target, hasMoved } = this.#drag;
    this.#drag = null;
    if (hasMoved) {
      if (slit) this.onChange([slit], [target]);
    } else if (!repeated) {
      if (slit) this.onChange([slit], []);
      else if (computeDistance(this.view.clamp(start), start) === 0) this.onChange([], [start]);
    }
  }

  cancel() {
    this.#drag = null;
  }
}
