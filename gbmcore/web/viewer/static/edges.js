// The diagram of where the membrane's edges lie.
import { element } from "./dom.js";

export function edgeDiagram() {
  return element("img", {
    src: new URL("edges.svg", import.meta.url),
    alt: "The membrane runs from the podocyte to the endothelial cell membrane, and includes both laminae rarae.",
  });
}
