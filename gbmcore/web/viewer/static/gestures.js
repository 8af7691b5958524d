// Mouse, pen and touch: pans and zooms the view, and hands everything else to the active tool.
// A tool may have down, move, up and cancel (it then takes drags), click, and hover.

const CLICK_SLACK_PX = 4;
const DOUBLE_TAP_MS = 350;
const DOUBLE_TAP_PX = 24;
const WHEEL_RATE = 0.0015;
const LINE_HEIGHT_PX = 30;

export function followPointers(viewer) {
  const { stage, view } = viewer;
  const pointers = new Map();
  let gesture = null;
  let lastTap = null;

  const place = (event) => {
    const box = stage.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  };
  const pointOf = (event) => view.toImage(...place(event));
  const spread = () => {
    const [[x0, y0], [x1, y1]] = pointers.values();
    return { x: (x0 + x1) / 2, y: (y0 + y1) / 2, distance: Math.hypot(x1 - x0, y1 - y0) || 1 };
  };

  stage.onpointerdown = (event) => {
    if (gesture?.pen && event.pointerType === "touch") return; // the hand that holds the pen
    stage.setPointerCapture(event.pointerId);
    stage.focus({ preventScroll: true });
    pointers.set(event.pointerId, place(event));
    if (pointers.size > 1) {
      gesture?.tool?.cancel();
      gesture = {};
    } else if (viewer.tool.down && event.button === 0 && !viewer.spaceHeld) {
      gesture = { tool: viewer.tool, pen: event.pointerType === "pen" };
      viewer.tool.down(pointOf(event));
    } else {
      gesture = { clickAt: viewer.spaceHeld || event.button === 1 ? null : place(event) };
    }
    viewer.layers.refresh("marks");
  };

  // Only mouse events carry the click count. The second click of a double click is not passed to the tool.
  stage.onmousedown = (event) => {
    if (gesture && event.detail > 1) gesture.repeated = true;
  };

  stage.onpointermove = (event) => {
    viewer.pointer = place(event);
    viewer.layers.refresh("marks");
    if (!pointers.has(event.pointerId)) return;
    const [x, y] = viewer.pointer;
    const [lastX, lastY] = pointers.get(event.pointerId);
    if (gesture.clickAt && Math.hypot(x - gesture.clickAt[0], y - gesture.clickAt[1]) < CLICK_SLACK_PX) return;
    gesture.clickAt = null;
    const before = pointers.size > 1 && spread();
    pointers.set(event.pointerId, [x, y]);
    if (before) {
      const now = spread();
      view.pan(now.x - before.x, now.y - before.y);
      view.zoomBy(now.distance / before.distance, now.x, now.y);
    } else if (gesture.tool) {
      const steps = event.getCoalescedEvents?.() ?? [];
      for (const step of steps.length ? steps : [event]) gesture.tool.move(pointOf(step));
    } else {
      view.pan(x - lastX, y - lastY);
    }
  };

  stage.onpointerup = stage.onpointercancel = (event) => {
    if (!pointers.delete(event.pointerId) || pointers.size) return;
    if (event.pointerType === "touch") {
      const [x, y] = place(event);
      gesture.repeated =
        lastTap !== null &&
        event.timeStamp - lastTap.time < DOUBLE_TAP_MS &&
        Math.hypot(x - lastTap.x, y - lastTap.y) < DOUBLE_TAP_PX;
      // A pinch or a pan is not the first tap of a double tap.
      lastTap = gesture.tool || gesture.clickAt ? { time: event.timeStamp, x, y } : null;
    }
    const isClick = gesture.clickAt && !gesture.repeated && event.type === "pointerup";
    if (gesture.tool) gesture.tool.up({ repeated: gesture.repeated });
    else if (isClick) viewer.tool.click?.(pointOf(event), event);
    gesture = null;
    viewer.layers.refresh("marks");
  };

  stage.onpointerleave = () => {
    viewer.pointer = null;
    viewer.layers.refresh("marks");
  };
  stage.oncontextmenu = (event) => event.preventDefault();
  stage.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const distance = event.deltaY * (event.deltaMode ? LINE_HEIGHT_PX : 1);
      view.zoomBy(Math.exp(-distance * WHEEL_RATE), ...place(event));
    },
    { passive: false },
  );
}
