// Regions that a reader leaves out of the measurement, each with its reason.
import { freehand } from "./brush.js";
import { choice, row } from "./dom.js";
import { COLOURS, label, polyline, strokePath } from "./marks.js";

const CORNER_SPACING_PX = 3;

function outline({ points }, view) {
  return polyline([...points, points[0]].map((point) => view.toScreen(point)));
}

export function showRegions(viewer, regions) {
  viewer.painters.push((context, view) => {
    if (viewer.layers.style === "hidden") return;
    for (const region of regions()) {
      const path = outline(region, view);
      context.fillStyle = `${COLOURS.purple}40`;
      context.fill(path, "evenodd");
      strokePath(context, path, COLOURS.purple, { width: 2, dash: [6, 4] });
      label(context, region.reason, ...view.toScreen(region.points[0]));
    }
  });
}

/** Reduces a freehand line to corners that are CORNER_SPACING_PX apart on screen. */
export function selectCorners(line, view) {
  const points = [];
  for (const point of line) {
    const gap = points.length ? Math.hypot(point[0] - points.at(-1)[0], point[1] - points.at(-1)[1]) : Infinity;
    if (gap * view.zoom >= CORNER_SPACING_PX) points.push(point.map((value) => Math.round(value * 10) / 10));
  }
  return points;
}

/**
 * The controls that exclude and restore. `exclude(region)` receives an encircled region, and `restore(indices)`
 * the excluded pixels that were clicked or encircled. A click on one of `regions()` calls `removeRegion(region)`.
 */
export function regionTools(viewer, reasons, { exclude, restore, regions = () => [], removeRegion }) {
  const { view, layers } = viewer;
  const reason = choice("Reason to leave out", reasons.map((name) => [name, name]), () => viewer.use(lasso));

  const lasso = freehand(viewer, COLOURS.purple, (line) => {
    const points = selectCorners(line, view);
    if (points.length >= 3) exclude({ reason: reason.value, points });
    else viewer.say("Hold the button down and draw around the region.");
  });

  const probe = new OffscreenCanvas(1, 1).getContext("2d");
  const remover = freehand(viewer, COLOURS.yellow, (line, { repeated }) => {
    const points = selectCorners(line, view);
    const isClick = points.length < 3;
    if (isClick && repeated) return;
    const containsClick = (region) => probe.isPointInPath(outline(region, view), ...view.toScreen(points[0]));
    const region = isClick && regions().findLast(containsClick);
    if (region) return removeRegion(region);
    const indices = isClick ? layers.exclusions.selectStretch(points[0]) : layers.exclusions.selectPolygon(points, 0);
    if (indices.length) restore(indices);
    else viewer.say("Click a stretch that is left out, or draw around part of one.");
  });

  showRegions(viewer, regions);
  return [
    reason,
    row(
      viewer.addTool("Encircle", "L", lasso, "Draw around a region to leave it out"),
      viewer.addTool("Put back", "K", remover, "Click or draw around what is left out, to measure it again"),
    ),
  ];
}
