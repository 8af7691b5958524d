// The mode that shows a slide, and edits its labels in the stage that the page names.
import { Desk } from "./desk.js";
import { guardPageControls } from "./dom.js";
import { GalleryStage } from "./slide_gallery.js";
import { SlideLabels } from "./slide_labels.js";
import { OutlineStage } from "./slide_outline.js";
import { PatchStage } from "./slide_patches.js";
import { showSlide } from "./tiles.js";
import { inViewer } from "./viewer.js";

const STAGES = { outline: OutlineStage, glomeruli: GalleryStage, ifta: PatchStage };

export default inViewer((viewer, _tell, data) => {
  viewer.stage.ariaLabel = "Slide";
  if (!data.task) {
    showSlide(viewer, data).catch((error) => viewer.say(error.message));
    return () => {};
  }
  const labels = new SlideLabels(viewer, (edit, inverse) => desk.edit(edit, inverse));
  const stage = new STAGES[data.stage](viewer, labels);
  const refresh = () => {
    stage.update();
    viewer.say("");
    viewer.layers.refresh("marks");
  };
  const desk = new Desk(viewer, data.owner, {
    loadPicture: () => showSlide(viewer, data),
    show(state) {
      labels.reset(state);
      stage.show({ ...data, ...state });
      refresh();
    },
    apply({ changes }) {
      labels.applyChanges(changes);
      refresh();
    },
  });
  viewer.painters.push((context, view) => viewer.layers.style === "hidden" || stage.paint(context, view));
  viewer.panel.append(desk.undoControls());
  guardPageControls(viewer.signal);
  desk.open(data.task);
  return () => {};
});
