// Building elements. Text only ever enters as text nodes, never as markup.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export function button(label, run, key = "") {
  const hint = key && element("kbd", { ariaHidden: "true" }, key);
  return element("button", { type: "button", onclick: () => run() }, label, hint);
}

/** Whether a mouse event belongs to the second or a later click of a double click, on any element. */
export function isRepeatedClick(event) {
  return event.detail > 1;
}

/** Prevents the second click of a double click from following a page link. The shell guards buttons. */
export function guardPageControls(signal) {
  const stopRepeatedClick = (event) => {
    if (!isRepeatedClick(event) || !event.target.closest?.(".stPageLink a")) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  };
  addEventListener("click", stopRepeatedClick, { capture: true, signal });
}

export function row(...children) {
  return element("div", { className: "row" }, ...children);
}

export function note(text = "") {
  return element("p", { className: "note" }, text);
}

export function slider(label, range, changed) {
  const input = element("input", { type: "range", ariaLabel: label, ...range });
  input.oninput = () => changed(input.valueAsNumber);
  return element("label", {}, label, input);
}

/** A drop-down of [value, label] pairs, which hands the keyboard back once it is used. */
export function choice(label, options, changed = () => {}) {
  const items = options.map(([value, text]) => element("option", { value }, text));
  const select = element("select", { ariaLabel: label }, ...items);
  select.onchange = () => {
    select.blur();
    changed(select.value);
  };
  return select;
}

/** crypto.randomUUID is missing on plain HTTP. */
export function randomId() {
  return crypto.getRandomValues(new BigUint64Array(2)).join("-");
}
