// The mode that only shows: a micrograph with a mask, a coloured overlay or dashed boxes.
import { Exclusions, showExclusionLabels } from "./exclusions.js";
import { COLOURS, rectangle, strokePath } from "./marks.js";
import { Mask } from "./mask.js";
import { showRegions } from "./regions.js";
import { bitmap } from "./server.js";
import { inViewer } from "./viewer.js";

export default inViewer(start);

export function start(viewer) {
  let current = { boxes: [] };
  showRegions(viewer, () => current.regions ?? []);
  showExclusionLabels(viewer, () => current.exclusion_labels);
  viewer.painters.push((context, view) => {
    for (const box of current.boxes) {
      strokePath(context, rectangle(...view.rectangle(box)), COLOURS.sky, { width: 2, dash: [8, 5] });
    }
  });

  return async (data) => {
    if (JSON.stringify(data) === JSON.stringify(current)) return;
    const keepView = data.picture === current.picture;
    current = data;
    try {
      const [picture, overlay] = await Promise.all([bitmap(data.picture), data.overlay && bitmap(data.overlay)]);
      if (current !== data) return;
      const mask = data.mask && new Mask([picture.height, picture.width], data.mask);
      const exclusions = mask && new Exclusions([picture.height, picture.width], data.exclusions);
      viewer.show({ picture, overlay, mask, exclusions, nmPerPx: data.nm_per_px, keepView });
    } catch (error) {
      if (current === data) viewer.say(`This micrograph cannot be shown. ${error.message}`);
    }
  };
}
