// The frame that every mode shares: the micrograph, the display controls, and a panel for the mode's own.
import { button, element, slider } from "./dom.js";
import { followPointers } from "./gestures.js";
import { Keys } from "./keys.js";
import { Layers } from "./layers.js";
import { scaleBar } from "./marks.js";
import { View } from "./view.js";

const STYLES = ["fill", "outline", "hidden"];
const ZOOM_STEP = 1.4;
const MIN_HEIGHT_PX = 460;
const BOTTOM_GAP_PX = 10;

const mounted = new WeakMap();

/**
 * Makes a mode into what Streamlit calls on every rerun. `start(viewer, tell, data)` runs once, and gives
 * the function that hears each rerun's data; `tell(name, value)` sends a value to the page.
 */
export function inViewer(start) {
  return (component) => {
    const { data, parentElement: parent } = component;
    if (!mounted.has(parent)) {
      const viewer = new Viewer(parent, data.height);
      const tell = (name, value) => mounted.get(parent)?.component.setStateValue(name, value);
      mounted.set(parent, { viewer, update: start(viewer, tell, data) });
    }
    const { viewer, update } = Object.assign(mounted.get(parent), { component });
    update(data);
    return () => {
      viewer.close();
      mounted.delete(parent);
    };
  };
}

class Viewer {
  /** Traced strokes that the server has yet to snap, as promises. */
  snapping = new Set();
  tool = {};
  painters = [];
  pointer = null;
  spaceHeld = false;
  nmPerPx = null;
  #toolButtons = new Map();
  #toolsByKey = new Map();
  #closing = new AbortController();
  signal = this.#closing.signal;

  /** With no `height` the viewer is the page's work: it fills the window and hears every key. */
  constructor(parent, height) {
    this.view = new View(() => this.#viewChanged());
    this.layers = new Layers(this.view, (context) => this.#paintMarks(context));
    this.keys = new Keys({
      listening: () => !height || this.root.matches(":hover, :focus-within"),
      holdSpace: (held) => this.stage.classList.toggle("panning", (this.spaceHeld = held)),
      signal: this.signal,
    });
    const canvases = Object.values(this.layers.canvases);
    this.stage = element("div", { className: "stage", tabIndex: 0, ariaLabel: "Micrograph" }, ...canvases);
    this.stage.role = "application";
    this.message = element("div", { className: "message", role: "status", hidden: true });
    this.frame = element("div", { className: "frame" }, this.stage, this.message, this.keys.help);
    this.panel = element("div", { className: "panel" });
    this.bar = element("div", { className: "bar" }, ...this.#displayControls());
    this.root = element("div", { className: "viewer" }, this.frame, this.panel, this.bar);
    // A clicked button must not keep Space and Enter for itself.
    this.root.onclick = (event) => event.detail && event.target.closest("button") && this.focus();
    // The second click of a double click would act on the next patch or image, or reverse the first.
    const ignoreRepeatedClick = (event) => {
      if (event.detail < 2 || !event.target.closest("button:not([data-repeats])")) return;
      event.stopPropagation();
      this.focus();
    };
    this.root.addEventListener("click", ignoreRepeatedClick, { capture: true });
    parent.append(this.root);
    if (!height) this.focus(); // or the menu link that led here would keep them too

    followPointers(this);
    const resize = () => {
      const room = innerHeight - this.root.getBoundingClientRect().top - BOTTOM_GAP_PX;
      this.root.style.height = `${height ?? Math.min(Math.max(room, MIN_HEIGHT_PX), innerHeight)}px`;
      const box = this.stage.getBoundingClientRect();
      this.view.resize(box.width, box.height);
    };
    const observer = new ResizeObserver(() => requestAnimationFrame(resize));
    observer.observe(this.stage);
    addEventListener("resize", resize, { signal: this.signal });
    this.signal.onabort = () => observer.disconnect();
    resize();
  }

  show({ picture, mask = null, exclusions = null, overlay = null, nmPerPx = null, keepView = false }) {
    const shape = [picture.height, picture.width];
    Object.assign(this.layers, { picture, mask, exclusions, overlay });
    this.nmPerPx = nmPerPx;
    this.styleButton.hidden = !mask && !overlay;
    if (!keepView || String(shape) !== String(this.view.shape)) {
      this.view.shape = shape;
      this.view.fit();
    }
    this.#setStyle(this.layers.style);
    this.layers.refresh();
    this.say("");
  }

  /** Shows a slide of `shape`, whose pixels the element `tiles` draws. */
  showTiles(tiles, shape, nmPerPx) {
    this.layers.tiles = tiles;
    this.nmPerPx = nmPerPx;
    this.styleButton.hidden = !this.panel.hasChildNodes();
    this.view.shape = shape;
    this.view.fit();
    this.#setStyle(this.layers.style);
  }

  say(text) {
    this.message.textContent = text;
    this.message.hidden = !text;
  }

  focus() {
    this.stage.focus({ preventScroll: true });
  }

  /** A button and its key, which do the same. */
  command(label, names, run, { description = label, ...options } = {}) {
    this.keys.bind(names, description, run, options);
    const control = Object.assign(button(label, run, names[0].replace("Shift+", "⇧")), { title: description });
    control.toggleAttribute("data-repeats", Boolean(options.repeats));
    return control;
  }

  addTool(label, key, tool, description) {
    const control = this.command(label, [key], () => control.offsetParent && this.use(tool), { description });
    this.#toolButtons.set(tool, control);
    this.#toolsByKey.set(key, tool);
    return control;
  }

  useByKey(key) {
    this.use(this.#toolsByKey.get(key));
  }

  use(tool) {
    this.tool = tool;
    this.stage.style.cursor = tool.cursor ?? "";
    for (const [each, control] of this.#toolButtons) control.ariaPressed = String(each === tool);
    // Nobody should paint on a mask that they cannot see.
    if (tool.down && this.layers.style === "hidden") this.#setStyle("fill");
    this.layers.refresh("marks");
  }

  close() {
    this.#closing.abort();
    this.root.remove();
  }

  #displayControls() {
    const { keys, view } = this;
    keys.describe("Wheel, pinch", "Zoom");
    keys.describe("Space + drag", "Pan (also the right or middle button, or two fingers)");
    keys.bind(["+", "=", "-"], "Zoom in or out", (key) => view.zoomBy(key === "-" ? 1 / ZOOM_STEP : ZOOM_STEP), {
      repeats: true,
    });
    const light = { brightness: 1, contrast: 1 };
    const sliders = Object.entries({ brightness: "Brightness", contrast: "Contrast" }).map(([name, text]) =>
      slider(text, { min: -1.5, max: 1.5, step: 0.05, value: 0, title: "Changes the display only" }, (stops) => {
        light[name] = 2 ** stops;
        const { style } = this.layers.tiles ?? this.layers.canvases.picture;
        style.filter = `brightness(${light.brightness}) contrast(${light.contrast})`;
      }),
    );
    const cycle = () => {
      const styles = this.layers.mask ? STYLES : ["fill", "hidden"];
      this.#setStyle(styles[(styles.indexOf(this.layers.style) + 1) % styles.length]);
    };
    this.styleButton = this.command("Mask", ["M"], cycle, { description: "Mask as fill, outline or hidden" });
    this.styleButton.hidden = true;
    return [
      this.command("Fit", ["F"], () => view.fit(), { description: "Fit to window" }),
      this.styleButton,
      ...sliders,
      this.command("Keys", ["?"], () => keys.toggleHelp(), { description: "Show or hide this list" }),
    ];
  }

  #setStyle(style) {
    this.layers.style = style;
    const overlayText = style === "hidden" ? "Overlay: hidden" : "Overlay: shown";
    this.styleButton.firstChild.textContent = this.layers.mask ? `Mask: ${style}` : overlayText;
    this.layers.refresh("mask", "labels", "overlay", "marks");
  }

  #viewChanged() {
    const { x, y, zoom } = this.view;
    Object.assign(this.stage.dataset, { x, y, zoom });
    this.layers.refresh();
  }

  #paintMarks(context) {
    if (!this.layers.picture && !this.layers.tiles) return;
    for (const paint of this.painters) paint(context, this.view);
    this.tool.paint?.(context, this.view);
    scaleBar(context, this.view, this.nmPerPx);
  }
}
