// For a page with no viewer: sends what an earlier page left unsent, and speaks up only if that fails.
import { element, guardPageControls } from "./dom.js";
import { outboxOf } from "./outbox.js";
import { savingNotices } from "./saving.js";

const mounted = new WeakMap();

export default function ({ data, parentElement: parent, setStateValue }) {
  if (!mounted.has(parent)) {
    const closing = new AbortController();
    const outbox = outboxOf(data.owner);
    // The page shows the draft as it was before edits were replayed into it.
    const rerunPage = ({ detail: task }) => /^(outlines|drawings)\//.test(task) && setStateValue("saved", Date.now());
    outbox.addEventListener("committed", rerunPage, { signal: closing.signal });
    outbox.resume();
    guardPageControls(closing.signal);
    parent.append(element("div", { className: "viewer quiet" }, savingNotices(outbox, closing.signal).trouble));
    mounted.set(parent, () => closing.abort());
  }
  return mounted.get(parent);
}
