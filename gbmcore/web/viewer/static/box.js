// The mode in which the user drags a rectangle. It reports two opposite corners to the page.
import * as look from "./look.js";
import { COLOURS, rectangle, strokePath } from "./marks.js";
import { inViewer } from "./viewer.js";

export default inViewer(startBoxPicker);

const MIN_DRAG_SCREEN_PX = 3;

function startBoxPicker(viewer, setState) {
  const showImage = look.start(viewer);
  let corners = null;
  let draggedCorners = null;
  viewer.use({
    cursor: "crosshair",
    down(point) {
      draggedCorners = [viewer.view.clamp(point), viewer.view.clamp(point)];
    },
    move(point) {
      draggedCorners[1] = viewer.view.clamp(point);
    },
    up() {
      const [start, end] = draggedCorners;
      draggedCorners = null;
      if (start.some((value, axis) => Math.abs(value - end[axis]) * viewer.view.zoom < MIN_DRAG_SCREEN_PX)) return;
      corners = [start, end];
      setState("line", corners);
    },
    cancel() {
      draggedCorners = null;
    },
    paint(context, view) {
      const screenCorners = (draggedCorners ?? corners)?.map((corner) => view.toScreen(corner));
      if (!screenCorners) return;
      const [[x0, y0], [x1, y1]] = screenCorners;
      strokePath(context, rectangle(x0, y0, x1 - x0, y1 - y0), COLOURS.yellow, { width: 2 });
    },
  });
  viewer.keys.describe("Drag", "Draw a rectangle");

  return ({ line, ...data }) => {
    corners = line;
    viewer.layers.refresh("marks");
    return showImage(data);
  };
}
