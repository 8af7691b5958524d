// The stage in which a reader accepts, clears or corrects the model's IFTA, patch by patch.
import { element, note, randomId, row } from "./dom.js";
import { rectangle, strokePath } from "./marks.js";

const FIELD_MARGIN = 1.25;

export class PatchStage {
  #patches = [];
  #index = 0;

  constructor(viewer, labels) {
    Object.assign(this, { viewer, labels, summary: note(), progress: element("progress") });
    viewer.keys.bind(["←", "→"], "Previous or next patch", (key) => this.#select(this.#index + (key === "→" ? 1 : -1)));
    viewer.panel.append(
      this.progress,
      this.summary,
      row(
        viewer.command("Accept", ["A"], () => this.#decide(true), { description: "Accept the patch as it is shown" }),
        viewer.command("No IFTA", ["R"], () => this.#decide(false), { description: "The patch has no IFTA" }),
      ),
      element("h2", {}, "Correct it, then accept"),
      row(
        viewer.addTool(
          "Add",
          "L",
          labels.createLasso(() => "ifta"),
          "Encircle IFTA that is missing",
        ),
        viewer.addTool(
          "Erase",
          "E",
          labels.createLasso(() => "not_ifta"),
          "Encircle what is not IFTA",
        ),
      ),
      viewer.addTool("Move the slide", "V", {}, "Drag to pan"),
    );
    viewer.useByKey("V");
  }

  show({ patches }) {
    this.#patches = patches;
    const firstUndecided = patches.findIndex((patch) => !this.#isDecided(patch));
    if (firstUndecided >= 0) this.#select(firstUndecided);
  }

  update() {
    const decidedCount = this.#patches.filter((patch) => this.#isDecided(patch)).length;
    const hasCortex = this.labels.all.some(({ kind }) => kind === "cortex");
    Object.assign(this.progress, { max: this.#patches.length || 1, value: decidedCount });
    this.summary.textContent = this.#patches.length
      ? `Decided: ${decidedCount} of ${this.#patches.length} patches.` +
        (hasCortex ? "" : "\nIFTA gets a percentage once the cortex is outlined.")
      : "There is no IFTA of a model to review here. A model proposes IFTA once it has been taught that class.";
  }

  paint(context, view) {
    const proposals = this.#patches.filter((patch) => !this.#isDecided(patch)).map(({ rings }) => rings);
    this.labels.paintIfta(context, view, proposals);
    this.labels.paintOutlines(context, view, ["cortex", "ifta_region"]);
    const current = this.#patches[this.#index];
    if (current) strokePath(context, rectangle(...view.rectangle(current.box)), "#ffffff", { width: 3 });
  }

  #isDecided({ key }) {
    return Boolean(this.labels.get(key));
  }

  #select(index) {
    if (!this.#patches[index]) return;
    this.#index = index;
    this.viewer.view.frame(this.#patches[index].box, FIELD_MARGIN);
  }

  #decide(isAccepted) {
    const patch = this.#patches[this.#index];
    if (!patch) return;
    const { key, box, rings } = patch;
    const [top, left, bottom, right] = box;
    const square = [
      [
        [left, top],
        [right, top],
        [right, bottom],
        [left, bottom],
      ],
    ];
    const region = { key, kind: "ifta_region", origin: "reviewed", rings: square };
    if (!isAccepted) this.labels.change(region, { key: randomId(), kind: "not_ifta", origin: "drawn", rings: square });
    else if (!this.#isDecided(patch))
      this.labels.change(region, { key: `${key}-ifta`, kind: "ifta", origin: "reviewed", rings });
    const undecided = [...this.#patches.keys()].filter((index) => !this.#isDecided(this.#patches[index]));
    const next = undecided.find((index) => index > this.#index) ?? undecided[0];
    if (next !== undefined) return this.#select(next);
    this.#index = -1; // so that one key too many changes nothing
    this.viewer.view.fit();
    this.viewer.say("Every patch is decided. The arrow keys go back through them.");
  }
}
