// A slide's pixels, drawn by OpenSeadragon under the viewer's canvases. The viewer's own view drives it.
import { element } from "./dom.js";

const TILE_PX = 512; // as in gbmcore/study/slides/pixels.py
const MAX_PARALLEL_TILE_COUNT = 4; // leaves the browser connections for edits

let libraryLoaded = null;

function loadLibrary() {
  libraryLoaded ??= new Promise((onload, onerror) => {
    const src = new URL("../vendor/openseadragon.min.js", import.meta.url);
    document.head.append(element("script", { src, onload, onerror }));
  }).catch(() => {
    libraryLoaded = null;
    throw new Error("The slide viewer could not be loaded.");
  });
  return libraryLoaded;
}

export function buildSlideUrl(slideId, path) {
  return new URL(`../slides/${slideId}/${path}`, import.meta.url).href;
}

/** Shows the slide `slideId` of `shape` in `viewer`. Calling it again for that viewer changes nothing. */
export async function showSlide(viewer, { slide_id: slideId, shape, nm_per_px: nmPerPx }) {
  await loadLibrary();
  if (viewer.layers.tiles || viewer.signal.aborted) return;
  const { OpenSeadragon } = globalThis;
  const [height, width] = shape;
  const maxLevel = Math.ceil(Math.log2(Math.max(height, width))); // level 0 is one pixel, as in Deep Zoom
  const container = element("div", { className: "tiles" });
  viewer.stage.prepend(container);
  const tiles = OpenSeadragon({
    element: container,
    tileSources: {
      width,
      height,
      tileSize: TILE_PX,
      minLevel: Math.min(Math.log2(TILE_PX), maxLevel),
      maxLevel,
      getTileUrl: (level, col, row) => buildSlideUrl(slideId, `tiles/${maxLevel - level}/${row}/${col}`),
    },
    drawer: "canvas",
    autoResize: false,
    mouseNavEnabled: false,
    showNavigationControl: false,
    tabIndex: -1,
    minPixelRatio: 0.6,
    imageLoaderLimit: MAX_PARALLEL_TILE_COUNT,
  });
  let appliedView = "";
  const followView = () => {
    const { x, y, zoom, width: screenWidth, height: screenHeight } = viewer.view;
    const currentView = String([x, y, zoom, screenWidth, screenHeight]);
    if (!tiles.isOpen() || currentView === appliedView) return;
    appliedView = currentView;
    const bounds = [-x, -y, screenWidth, screenHeight].map((value) => value / zoom / width);
    tiles.viewport.resize(new OpenSeadragon.Point(screenWidth, screenHeight), false);
    tiles.viewport.fitBounds(new OpenSeadragon.Rect(...bounds), true);
    tiles.forceRedraw();
  };
  tiles.addHandler("open", followView);
  tiles.addHandler("fully-loaded-change", ({ fullyLoaded }) => container.toggleAttribute("data-loaded", fullyLoaded));
  tiles.addHandler("tile-load-failed", () =>
    viewer.say("Part of this slide could not be loaded. Reload the page; if it happens again, the file is damaged."),
  );
  viewer.painters.push(followView);
  viewer.signal.addEventListener("abort", () => tiles.destroy());
  viewer.showTiles(container, shape, nmPerPx);
}
