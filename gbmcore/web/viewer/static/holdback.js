// Keeps a page's own buttons from overtaking edits that are still in the outbox.

// The keys, of a button or of a container of buttons, are SAVE_BUTTON_KEY and DONE_BUTTON_KEY
// in gbmcore/web/viewer/component.py.
const SELECTORS = [".st-key-draw_save button", ".st-key-viewer_done button"];

/** Delays a click on those buttons until every stroke is snapped and `outbox` is empty. */
export function holdBackPageButtons(viewer, outbox) {
  const holdBack = async (event) => {
    const selector = SELECTORS.find((each) => event.target.closest?.(each));
    if (!selector || !(viewer.snapping.size || outbox.count)) return;
    const button = event.target.closest(selector);
    event.stopPropagation();
    await Promise.all(viewer.snapping);
    await outbox.send();
    // A rerun may have replaced the button. Its successor is known only if the selector matches one.
    const candidates = button.isConnected ? [button] : document.querySelectorAll(selector);
    if (!outbox.count && candidates.length === 1) candidates[0].click();
  };
  document.addEventListener("click", holdBack, { capture: true, signal: viewer.signal });
}
