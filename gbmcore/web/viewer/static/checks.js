// The status of one finding (slits or deposits), with its controls to save, restore and resolve a conflict.
import { button, choice, element, note, row } from "./dom.js";

function describeStatus({ base, is_draft: isDraft, versions: [head] }, hasConflict) {
  if (hasConflict) return `${head.author} saved these while you were editing.`;
  if (isDraft) return "Your draft counts once you save it.";
  if (head?.is_checked) return `✓ Checked by ${head.author}.`;
  return base.proposal_id ? "A model's proposal, not yet checked." : "Not yet marked.";
}

/** Returns the entries of the history menu as [text, action], where the action is a request's fields. */
function listHistoryActions({ is_draft: isDraft, versions }, hasProposal) {
  const restorable = versions.filter((version, index) => version.is_checked && (index > 0 || isDraft));
  return [
    isDraft && ["Discard my draft", { action: "discard" }],
    hasProposal && ["Start from the model's proposal", { action: "restart" }],
    !isDraft && versions[0]?.is_checked && ["Withdraw this check", { action: "withdraw" }],
    ...restorable.map(({ version_id: id, author, date }) => [
      `Go back to the version by ${author}, ${date}`,
      { action: "restart", version_id: id },
    ]),
  ].filter(Boolean);
}

export class CheckControls {
  #state = null;
  #actions = [];

  /** `name` is the finding's plural noun. `runAction(fields)` sends one action to the server. */
  constructor(name, runAction) {
    this.name = name;
    this.heading = element("h2");
    this.status = note();
    this.saveButton = button("", () => runAction({ action: "save" }));
    this.history = choice(`History of the ${name}`, [], (index) => {
      const fields = this.#actions[index][1];
      this.history.selectedIndex = 0;
      if (!this.#state.is_draft || confirm(`Drop your unsaved changes to the ${name}?`)) runAction(fields);
    });
    const rebase = (action) => runAction({ action, version_id: this.#state.versions[0].version_id });
    this.conflict = element(
      "div",
      { className: "group", hidden: true },
      button("Add my changes to theirs", () => rebase("merge")),
      button("Keep only mine", () => rebase("supersede")),
    );
    this.footer = element("div", { className: "group" }, this.conflict, row(this.saveButton, this.history));
  }

  update(state, hasProposal) {
    this.#state = state;
    const hasConflict = state.is_draft && (state.versions[0]?.version_id ?? null) !== state.base.version_id;
    const colleagues = state.drafting.length ? ` Also being edited by ${state.drafting.join(", ")}.` : "";
    this.status.textContent = describeStatus(state, hasConflict) + colleagues;
    this.conflict.hidden = !hasConflict;
    this.saveButton.textContent = `${state.is_draft ? "Save" : "Confirm"} ${this.name}`;
    this.saveButton.title = state.is_draft ? "Save your draft as checked" : "Checked, nothing to change";
    this.saveButton.disabled = hasConflict;
    this.saveButton.classList.toggle("primary", state.is_draft);
    this.#actions = listHistoryActions(state, hasProposal);
    this.history.disabled = !this.#actions.length;
    this.history.replaceChildren(
      element("option", { hidden: true }, "History"),
      ...this.#actions.map(([text], value) => element("option", { value }, text)),
    );
  }
}
