// The mode that checks filtration slits and deposits. Edits go into the reader's own draft of each.
import { brush, createSizeControl } from "./brush.js";
import { CheckControls } from "./checks.js";
import { Desk } from "./desk.js";
import { choice, guardPageControls, note, row } from "./dom.js";
import { Exclusions, showExclusionLabels } from "./exclusions.js";
import { holdBackPageButtons } from "./holdback.js";
import { createLabelShader, LabelStroke } from "./labels.js";
import { Mask, runsOf } from "./mask.js";
import { post } from "./server.js";
import { SlitTool } from "./slits.js";
import { inViewer } from "./viewer.js";

// Values of BarrierFinding in gbmcore/study/annotation/barrier.py.
const SLITS = "foot_processes";
const DEPOSITS = "deposits";

const NO_SLITS_QUESTION = "No slit is marked, which means that the foot processes are completely effaced. Save that?";

export default inViewer((viewer, tell, data) => {
  const editor = new BarrierEditor(viewer, tell, data);
  editor.desk.open(data.task);
  return () => {};
});

class BarrierEditor {
  state = null;
  /** The label image of each finding: deposit sites, and 1 where slits cannot be resolved. */
  images = {};

  constructor(viewer, tell, { owner, task, sites }) {
    Object.assign(this, { viewer, tell, task, sites });
    this.desk = new Desk(viewer, owner, {
      show: (state, picture) => this.#show(state, picture),
      apply: (edit) => this.#applyEdit(edit),
    });
    this.slitTool = new SlitTool(viewer, (removed, added) =>
      this.#edit(SLITS, { removed, added }, { removed: added, added: removed }),
    );
    this.controls = {
      [SLITS]: new CheckControls("slits", (fields) => this.#runAction(SLITS, fields)),
      [DEPOSITS]: new CheckControls("deposits", (fields) => this.#runAction(DEPOSITS, fields)),
    };
    guardPageControls(viewer.signal);
    holdBackPageButtons(viewer, this.desk.outbox);
    showExclusionLabels(viewer, () => this.state.exclusion_labels);
    viewer.layers.style = "outline";
    this.#buildPanel();
    viewer.use(this.slitTool);
  }

  #buildPanel() {
    const { viewer } = this;
    const { control: sizeControl, size } = createSizeControl(viewer);
    const createBrush = (finding, getValue, isEditable) =>
      brush(viewer, getValue(), {
        size,
        begin: () => new LabelStroke(viewer.layers, this.images[finding], getValue(), isEditable),
        finish: (stroke) => this.#assignPixels(finding, stroke.withdraw(), stroke.value),
      });
    const isMembrane = (index) => viewer.layers.mask.pixels[index];
    const createWallBrush = (value) => createBrush(SLITS, () => value, isMembrane);
    const siteOptions = this.sites.map(({ value, name }) => [value, name]);
    const siteSelect = choice("Site of the deposit", siteOptions, () => {
      showSiteColor();
      viewer.use(depositBrush);
    });
    const showSiteColor = () => {
      siteSelect.style.borderLeft = `12px solid rgb(${this.sites[siteSelect.selectedIndex].rgb})`;
    };
    showSiteColor();
    const depositBrush = createBrush(DEPOSITS, () => Number(siteSelect.value));
    const depositEraser = createBrush(DEPOSITS, () => 0);
    const depositRemover = {
      cursor: "pointer",
      click: (point) => this.#assignPixels(DEPOSITS, this.images[DEPOSITS].selectStretch(point), 0),
    };
    const { [SLITS]: slits, [DEPOSITS]: deposits } = this.controls;
    deposits.heading.textContent = "Deposits";
    viewer.panel.append(
      slits.heading,
      slits.status,
      viewer.addTool("Add, move or delete", "S", this.slitTool, "Click to add or delete a slit, or drag one"),
      row(
        viewer.addTool("Unresolved", "U", createWallBrush(1), "Hatch a stretch that is too oblique or blurred"),
        viewer.addTool("Resolved", "I", createWallBrush(0), "Erase the hatching, so that the stretch counts"),
      ),
      slits.footer,
      deposits.heading,
      deposits.status,
      siteSelect,
      row(
        viewer.addTool("Paint", "B", depositBrush, "Paint a deposit at the chosen site"),
        viewer.addTool("Erase", "E", depositEraser, "Erase deposits"),
        viewer.addTool("Delete", "D", depositRemover, "Delete a deposit with one click"),
      ),
      deposits.footer,
      sizeControl,
      this.desk.undoControls(),
      note("Mark every slit on the podocytes' edge. Hatch each stretch on which slits cannot be seen."),
    );
  }

  #show(state, picture) {
    const shape = [picture.height, picture.width];
    const mask = new Mask(shape, state.mask);
    this.state = state;
    this.slitTool.points = state.findings[SLITS].slits;
    for (const finding of [SLITS, DEPOSITS]) this.images[finding] = new Exclusions(shape, state.findings[finding].runs);
    this.viewer.layers.labels = createLabelShader(mask, this.images[DEPOSITS], this.images[SLITS], this.sites);
    const exclusions = new Exclusions(shape, state.exclusions);
    this.viewer.show({ picture, mask, exclusions, nmPerPx: state.nm_per_px, keepView: true });
    this.#updateControls();
    if (state.refusal) this.viewer.say("This mask gives no findings until a stretch of it is put back or drawn.");
  }

  #applyEdit(edit) {
    if (edit.runs) this.images[edit.finding].assign(edit.runs);
    else this.slitTool.applyChange(edit);
    this.state.findings[edit.finding].is_draft = true;
    this.#updateControls();
    this.viewer.say("");
    this.viewer.layers.refresh("labels", "marks");
  }

  #updateControls() {
    const { findings, has_proposal: hasProposal } = this.state;
    for (const [finding, controls] of Object.entries(this.controls)) controls.update(findings[finding], hasProposal);
    this.controls[SLITS].heading.textContent = `Filtration slits: ${this.slitTool.points.length}`;
  }

  #edit(finding, change, inverse) {
    const header = { finding, base: this.state.findings[finding].base };
    this.desk.edit({ ...header, ...change }, { ...header, ...inverse });
  }

  #assignPixels(finding, indices, value) {
    if (!indices.length) return;
    this.#edit(finding, { runs: { [value]: runsOf(indices) } }, { runs: this.images[finding].encodeAt(indices) });
  }

  /** Sends an action on a finding's versions after every pending edit, and shows the resulting state. */
  async #runAction(finding, fields) {
    const { desk, task } = this;
    if (!desk.ready) return;
    const isEffaced = finding === SLITS && fields.action === "save" && !this.slitTool.points.length;
    if (isEffaced && !confirm(NO_SLITS_QUESTION)) return;
    desk.setReady(false);
    let failure = null;
    try {
      await desk.outbox.send();
      if (desk.outbox.unsent(task).length) throw new Error("Your last changes have not reached the study yet.");
      await post(`${task}/actions`, { finding, base: this.state.findings[finding].base, ...fields });
    } catch (error) {
      failure = error;
    }
    if (!failure || failure.status === 409) await desk.open(task);
    else desk.setReady(true);
    if (failure) this.viewer.say(`That was not done. ${failure.message}`);
    else this.tell("saved", Date.now());
  }
}
