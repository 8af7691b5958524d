// The stage in which a reader outlines a slide's cortex, glomeruli and IFTA, without a model's objects.
import { choice, element, note, row } from "./dom.js";
import { findItemAt, KINDS } from "./slide_labels.js";

const DRAWN_KINDS = Object.keys(KINDS).filter((kind) => kind !== "not_glomerulus");
const OUTLINED_KINDS = Object.keys(KINDS).filter((kind) => kind !== "ifta" && kind !== "not_ifta");

export class OutlineStage {
  constructor(viewer, labels) {
    Object.assign(this, { viewer, labels, summary: note() });
    const lasso = labels.createLasso(() => select.value);
    const options = DRAWN_KINDS.map((kind, index) => [kind, `${index + 1}  ${KINDS[kind].name}`]);
    const select = choice("What to outline", options, () => viewer.use(lasso));
    const digits = DRAWN_KINDS.map((_, index) => String(index + 1));
    viewer.keys.bind(digits, "Choose what to outline", (digit) => {
      select.selectedIndex = Number(digit) - 1;
      viewer.use(lasso);
    });
    const remover = {
      cursor: "pointer",
      click: (point) => {
        const label = findItemAt(labels.all, point, viewer.view);
        if (label) labels.change({ key: label.key });
      },
    };
    this.completionBoxes = [
      labels.createCompletionBox("glomeruli_region", () =>
        confirm(
          `Are the ${this.#countKinds("glomerulus", "sclerotic_glomerulus")} outlined glomeruli all that there are?`,
        ),
      ),
      labels.createCompletionBox("ifta_region", () => confirm("Is all the IFTA outlined?")),
    ];
    viewer.panel.append(
      select,
      row(
        viewer.addTool("Encircle", "L", lasso, "Draw around it"),
        viewer.addTool("Delete", "D", remover, "Delete the smallest outline under a click"),
      ),
      viewer.addTool("Move the slide", "V", {}, "Drag to pan"),
      this.summary,
      element("h2", {}, "In the cortex, or else the whole slide"),
      element("label", {}, this.completionBoxes[0].input, "Every glomerulus is outlined"),
      element("label", {}, this.completionBoxes[1].input, "All IFTA is outlined"),
      note(
        "A model learns only where the outlines are complete. To teach it from part of a slide, outline every " +
          "glomerulus there, then encircle that part as a region. Hold Space to pan.",
      ),
    );
    viewer.use(lasso);
  }

  show() {}

  update() {
    const [open, sclerotic] = [this.#countKinds("glomerulus"), this.#countKinds("sclerotic_glomerulus")];
    const cortex = this.#countKinds("cortex") ? "outlined" : "not outlined";
    this.summary.textContent = `Open: ${open}. Sclerotic: ${sclerotic}.\nCortex: ${cortex}.`;
    for (const box of this.completionBoxes) box.update();
  }

  paint(context, view) {
    this.labels.paintIfta(context, view);
    this.labels.paintOutlines(context, view, OUTLINED_KINDS);
  }

  #countKinds(...kinds) {
    return this.labels.all.filter(({ kind }) => kinds.includes(kind)).length;
  }
}
