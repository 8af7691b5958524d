// Tells the reader that the model refused the image, and lets them override that.
import { button, element } from "./dom.js";
import { IMAGE_REFUSED } from "./exclusions.js";

/** `restore(indices)` restores pixels. Returns `update(refusal, editable)`, to be called after each edit. */
export function createRefusalNotice(viewer, restore) {
  const text = element("span");
  const override = button("Measure it anyway", () => {
    const indices = viewer.layers.exclusions.selectReason(IMAGE_REFUSED);
    if (indices.length) restore(indices);
    else viewer.say("Use Put back on each stretch that can be measured.");
  });
  override.title = "Put back every stretch that is left out only because the image was refused";
  const notice = element("div", { className: "refusal", role: "status", hidden: true }, text, override);
  viewer.bar.prepend(notice);
  return (refusal, editable = true) => {
    const { mask, exclusions } = viewer.layers;
    notice.hidden = !refusal || exclusions.leavesMembrane(mask);
    if (notice.hidden) return;
    const hasMembrane = mask.pixels.includes(1);
    const advice = hasMembrane ? " No stretch is measured or trained on until you put it back." : "";
    text.textContent = `${refusal.replace(/ (If it is not, d|D)raw or review the mask\.$/, "")}${advice}`;
    override.hidden = !editable || !hasMembrane;
  };
}
