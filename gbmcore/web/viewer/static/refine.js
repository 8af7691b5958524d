// The mode that refines a drawn mask. Every change goes into the reader's own draft.
import { maskTools } from "./brush.js";
import { Desk } from "./desk.js";
import { element, guardPageControls, note } from "./dom.js";
import { Exclusions, showExclusionLabels } from "./exclusions.js";
import { holdBackPageButtons } from "./holdback.js";
import { Mask, runsOf } from "./mask.js";
import { createRefusalNotice } from "./refusal.js";
import { regionTools } from "./regions.js";
import { edgeDiagram } from "./edges.js";
import { inViewer } from "./viewer.js";

export default inViewer(start);

function start(viewer, tell, { owner, task, reasons }) {
  let state = { regions: [] };
  guardPageControls(viewer.signal);
  const desk = new Desk(viewer, owner, {
    show(opened, picture) {
      state = opened;
      const mask = new Mask([picture.height, picture.width], state.mask);
      const exclusions = new Exclusions([picture.height, picture.width], state.exclusions);
      viewer.show({ picture, mask, exclusions, nmPerPx: state.nm_per_px, keepView: true });
      updateRefusalNotice(state.refusal);
    },
    apply(edit) {
      if (edit.trace) {
        // Only the server can snap a stroke from an earlier page, so reload the draft once it has.
        desk.outbox.addEventListener("committed", () => desk.open(task), { once: true, signal: viewer.signal });
      } else if (edit.region) {
        const text = ({ reason, points }) => `${reason} ${points}`;
        state.regions = state.regions.filter((region) => text(region) !== text(edit.region));
        if (edit.present) state.regions.push(edit.region);
      } else if (edit.exclusions) {
        viewer.layers.exclusions.assign(edit.exclusions);
      } else {
        viewer.layers.mask.fill(edit.runs, Number(edit.present));
      }
      updateRefusalNotice(state.refusal);
      viewer.say("");
      viewer.layers.refresh("mask", "marks");
    },
  });
  const change = (what, present) => desk.edit({ ...what, present }, { ...what, present: !present });
  const restore = (indices) =>
    desk.edit({ exclusions: { 0: runsOf(indices) } }, { exclusions: viewer.layers.exclusions.encodeAt(indices) });
  const updateRefusalNotice = createRefusalNotice(viewer, restore);
  showExclusionLabels(viewer, () => state.exclusion_labels);

  const journalTrace = (points) => {
    const stream = desk.outbox.openDeferredStream(task, state.label, state.base);
    stream.replaceEdits([{ number: 1, trace: { points } }]);
    return stream;
  };

  const hand = {};
  viewer.panel.append(
    viewer.addTool("Move the image", "V", hand, "Drag to pan"),
    element("h2", {}, "Mask"),
    ...maskTools(viewer, {
      changed: (runs, value) => change({ runs }, value === 1),
      imageId: () => state.image_id,
      journalTrace,
    }),
    element("h2", {}, "Leave out of the measurement"),
    ...regionTools(viewer, reasons, {
      regions: () => state.regions,
      exclude: (region) => change({ region }, true),
      removeRegion: (region) => change({ region }, false),
      restore,
    }),
    desk.undoControls(),
    note("Wheel to zoom; hold Space to pan."),
    edgeDiagram(),
  );
  viewer.use(hand);

  // The page says whether there is a draft, so it must hear of the first edit that makes one.
  let page = {};
  let unsaved = desk.outbox.count > 0;
  const saved = () => {
    if (unsaved && !desk.outbox.count && !page.has_draft) tell("saved", Date.now());
    unsaved = desk.outbox.count > 0;
  };
  desk.outbox.addEventListener("change", saved, { signal: viewer.signal });

  holdBackPageButtons(viewer, desk.outbox);

  return (data) => {
    if (data.edition !== page.edition) desk.open(task);
    if (data.is_excluding !== page.is_excluding) viewer.useByKey(data.is_excluding ? "L" : "V");
    page = data;
  };
}
