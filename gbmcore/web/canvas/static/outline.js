// Beside the Outline canvas, which sends a stroke only 200 ms after the last, and under its polygon tool
// sends no undo, redo or edit at all. This presses the canvas's own send button after each, and records the
// shapes in a journal, which is replayed if the page ends before the server has received them.
import { isRepeatedClick } from "../../viewer/static/dom.js";
import { outboxOf } from "../../viewer/static/outbox.js";

const SEND = '[aria-label="Update the app with this drawing"]';
const EDITS = `.dc-icon-button:not(${SEND})`;
const EDIT_MODE = '[aria-label="Edit"][aria-pressed="true"]';
const MIN_POLYGON_VERTEX_COUNT = 3;
const HANDLE_RADIUS_PX = 11; // of a polygon's vertex on the canvas, with its border

const mounted = new WeakMap();
const connected = () => document.querySelector('.stApp[data-test-connection-state="CONNECTED"]');

export default function (component) {
  const { parentElement: parent } = component;
  if (!mounted.has(parent)) mounted.set(parent, watch(component));
  mounted.get(parent).update(component);
  (parent.host ?? parent).toggleAttribute("data-outline-journal", true); // the page's CSS then enables the canvas
  return mounted.get(parent).close;
}

function watch(component) {
  const closing = new AbortController();
  const on = (type, listener) => addEventListener(type, listener, { capture: true, signal: closing.signal });
  const within = (event, selector) => event.composedPath().find((node) => node.matches?.(selector));
  const openJournal = () => {
    const { owner, task, label, base } = component.data;
    return new OutlineJournal(outboxOf(owner).openDeferredStream(task, label, base));
  };
  let journal = openJournal();
  let removalCount = 0;
  let pressed;
  let points = [];
  let unsent = false;

  const sendReport = (number) =>
    component.setStateValue("saved", { stream: journal.stream.id, number, removal_count: removalCount });
  const send = (part) => {
    unsent = !connected();
    // The timeout lets the canvas handle the event first.
    setTimeout(() => {
      const sendButton = part.getRootNode().querySelector(SEND);
      if (!sendButton || closing.signal.aborted) return;
      sendButton.click();
      sendReport(journal.number);
    });
  };
  const getScale = () => component.data.shape[1] / pressed.getBoundingClientRect().width;
  const addPoint = ({ clientX, clientY }) => {
    const { left, top, width, height } = pressed.getBoundingClientRect();
    const [rowCount, columnCount] = component.data.shape;
    points.push([((clientX - left) * columnCount) / width, ((clientY - top) * rowCount) / height]);
  };

  // A mouse event, unlike a pointer event, has a click count. The canvas listens to the same two events.
  for (const press of ["mousedown", "touchstart"]) {
    on(press, (event) => {
      pressed = !event.button && within(event, ".upper-canvas");
      if (!pressed) return;
      if (isRepeatedClick(event) && component.data.width_px === null) {
        pressed = null; // it would delete the vertex just placed, or start a polygon on closing one
        return event.stopImmediatePropagation();
      }
      points = [];
      addPoint(event.touches?.[0] ?? event);
    });
  }
  on("pointermove", (event) => pressed && event.isPrimary && addPoint(event));
  for (const release of ["mouseup", "touchend"]) {
    on(release, () => {
      if (!pressed) return;
      const { tool, width_px: widthPx } = component.data;
      if (pressed.getRootNode().querySelector(EDIT_MODE)) points.length > 1 && journal.addEmptyStep();
      else if (widthPx === null) journal.clickPolygon(tool, points[0], HANDLE_RADIUS_PX * getScale());
      else journal.addStroke(tool, points.length > 1 ? points : [points[0], points[0]], widthPx);
      send(pressed);
      pressed = null;
    });
  }

  const toolbarHandlers = {
    Undo() {
      removalCount++;
      journal.stepHistory(-1);
    },
    Redo: () => journal.stepHistory(1),
    Edit: () => journal.endPolygon(),
    "Delete selected"() {
      removalCount++;
      journal.addEmptyStep();
    },
    "Reset canvas & history"() {
      journal.stream.release();
      journal = openJournal();
    },
  };
  on("click", (event) => {
    const toolbarButton = within(event, EDITS);
    if (!toolbarButton) return;
    (toolbarHandlers[toolbarButton.ariaLabel] ?? (() => journal.addEmptyStep()))();
    sendReport(0); // the canvas sends some changes by itself, and this must precede them
    send(toolbarButton);
  });
  on("beforeunload", (event) => unsent && !connected() && event.preventDefault());

  return {
    update(newComponent) {
      const [previous, next] = [component.data, newComponent.data];
      if (previous.tool !== next.tool || previous.width_px !== next.width_px) journal.endPolygon();
      component = newComponent;
    },
    close() {
      closing.abort();
      journal.stream.release();
    },
  };
}

/**
 * A copy of the canvas's shapes in the outbox, since the canvas itself keeps them only in memory.
 * Vertices are (x, y) in image pixels. A shape's number is that of the event that last changed it.
 */
class OutlineJournal {
  /** The number of the latest event. */
  number = 0;
  #history = [[]];
  #historyIndex = 0;
  #openPolygonId = null;

  /** `stream` is a deferred stream of the outbox. */
  constructor(stream) {
    this.stream = stream;
  }

  addStroke(tool, corners, widthPx) {
    this.#pushShapes([...this.#getShapes(), { tool, corners, width_px: widthPx, number: ++this.number }]);
  }

  /** As on the canvas, a click within `handleRadiusPx` of the first vertex closes, and of another deletes it. */
  clickPolygon(tool, point, handleRadiusPx) {
    const id = (this.#openPolygonId ??= ++this.number);
    const corners = this.#getShapes().find((shape) => shape.id === id)?.corners ?? [];
    const index = corners.findLastIndex((corner) =>
      corner.every((value, axis) => Math.abs(value - point[axis]) <= handleRadiusPx),
    );
    if (index === 0 && corners.length < MIN_POLYGON_VERTEX_COUNT) return;
    const removePolygon = (shapes) => shapes.filter((shape) => shape.id !== id);
    const newCorners = index < 0 ? [...corners, point] : corners.filter((_, i) => i === 0 || i !== index);
    if (index === 0) {
      this.#history = this.#history.map(removePolygon); // one Undo drops a closed polygon whole
      this.endPolygon();
    }
    const polygon = { id, tool, corners: newCorners, width_px: null, number: ++this.number };
    const shapes = [...removePolygon(this.#getShapes()), polygon];
    if (corners.length) this.#pushShapes(shapes);
    else this.#history[this.#historyIndex] = shapes; // a first vertex is no step in the canvas's history
  }

  endPolygon() {
    this.#openPolygonId = null;
  }

  /** Records an undoable step that adds no shape, such as moving one. */
  addEmptyStep() {
    this.#pushShapes(this.#getShapes());
  }

  /** Moves through the history: -1 for Undo and 1 for Redo. */
  stepHistory(offset) {
    this.endPolygon();
    const previousShapes = this.#getShapes();
    this.#historyIndex = Math.max(0, Math.min(this.#historyIndex + offset, this.#history.length - 1));
    // The server may hold a receipt for the old number of a shape that returns.
    for (const shape of this.#getShapes()) if (!previousShapes.includes(shape)) shape.number = ++this.number;
    this.#storeShapes();
  }

  #getShapes() {
    return this.#history[this.#historyIndex];
  }

  #pushShapes(shapes) {
    this.#history = [...this.#history.slice(0, ++this.#historyIndex), shapes];
    this.#storeShapes();
  }

  #storeShapes() {
    const shapes = this.#getShapes().filter((shape) => shape.corners.length > 1);
    this.stream.replaceEdits(shapes.map((shape) => ({ ...shape })));
  }
}
