// One note under review: its text, its labels, and the reviewer's answers.

import { titles } from "./api.js";
import { $, createElement, createSpan } from "./dom.js";
import { renderHighlights, getHueClass, extractText, scrollToOffset, getSelectedSpan } from "./highlight.js";

const MAX_SUGGESTIONS = 5;
const MAX_SHORTCUTS = 9;

export const getNoteLabels = (note) => [note.predictions, note.answers, note.disputes].flatMap(Object.keys);

export class NoteView {
  /** `save` is called with each change. `filterLabel` is the label that the queue is filtered by, if any. */
  constructor(review, note, filterLabel, save) {
    Object.assign(this, { review, note, filterLabel, save });
    this.characters = Array.from(note.text);
    this.predictions = new Map(Object.entries(note.predictions));
    this.answers = new Map(Object.entries(note.answers));
    this.markedPassages = new Map(Object.entries(note.marked_passages));
    this.disputes = new Map(Object.entries(note.disputes));
    if (this.disputes.size) this.labels = [...this.disputes.keys()];
    else this.labels = review.listed ? this.#getCandidateLabels() : review.labels;
    this.focusedLabel = filterLabel || this.labels[0];
    this.render();
    $("note-sheet").scrollTop = 0;
    const starts = (filterLabel ? [filterLabel] : this.labels).flatMap((label) =>
      this.#getPassages(label).map(([start]) => start),
    );
    scrollToOffset($("note"), Math.min(...starts));
    this.#scrollToFocusedRow();
  }

  /** The labels that Enter would answer. */
  get unansweredLabels() {
    return (this.filterLabel ? [this.filterLabel] : this.labels).filter((label) => !this.answers.has(label));
  }

  /** Answer a label and go to the next. With a selection, yes adds that passage. */
  setAnswer(present, label = this.focusedLabel) {
    if (label === undefined) return;
    const selected = present && this.getSelectedSpan();
    const passages = present ? this.#getPassages(label) : [];
    const isDisjoint = ([start, end]) => end <= selected[0] || start >= selected[1];
    this.#saveAnswers({
      [label]: { present, passages: selected ? [...passages.filter(isDisjoint), selected] : passages },
    });
    this.focusedLabel = label;
    if (selected || present === null || this.filterLabel) this.render();
    else this.moveFocus(1);
  }

  /** Accept the suggestion for each unanswered label. Under a filter, the others stay blank. A dispute has none. */
  finishNote() {
    if (this.disputes.size) return;
    const createAnswer = (label) =>
      this.#isPredicted(label) ? { present: true, passages: this.#getPassages(label) } : { present: false };
    const answers = Object.fromEntries(this.unansweredLabels.map((label) => [label, createAnswer(label)]));
    this.#saveAnswers(answers, !this.filterLabel);
    this.render();
  }

  /** Mark the selection with `label`, or focus the label if nothing is selected. */
  selectLabel(label) {
    if (label === undefined) return;
    if (this.getSelectedSpan()) this.setAnswer(true, label);
    else this.#focusLabel(label);
  }

  addLabel(label, selected) {
    if (!this.labels.includes(label)) this.labels.push(label);
    this.#saveAnswers({
      [label]: { present: true, passages: [...this.#getPassages(label), ...(selected ? [selected] : [])] },
    });
    this.#focusLabel(label);
  }

  moveFocus(offset) {
    this.#focusLabel(this.labels[this.labels.indexOf(this.focusedLabel) + offset] ?? this.focusedLabel);
  }

  getSelectedSpan() {
    return getSelectedSpan($("note"), this.characters);
  }

  /** Show the label buttons next to the selection. */
  renderSelectionToolbar() {
    $("marker").hidden = !this.getSelectedSpan() || !this.labels.length;
    if ($("marker").hidden) return;
    const createButton = (label, index) =>
      createElement(
        "button",
        {
          className: `chip ${getHueClass(index)}`,
          title: titles.get(label),
          onclick: () => this.setAnswer(true, label),
        },
        index < MAX_SHORTCUTS && createElement("kbd", {}, String(index + 1)),
        label,
      );
    $("marker").replaceChildren(createSpan("soft", "Mark as"), ...this.labels.map(createButton));
    const [selectionBox, noteBox] = [getSelection().getRangeAt(0), $("note-sheet")].map((part) =>
      part.getBoundingClientRect(),
    );
    $("marker").style.left = `${noteBox.left + 24}px`;
    $("marker").style.maxWidth = `${noteBox.width - 48}px`;
    $("marker").style.top =
      `${Math.max(noteBox.top, Math.min(selectionBox.bottom + 8, noteBox.bottom - $("marker").offsetHeight - 8))}px`;
  }

  render() {
    const marks = this.labels.flatMap((label, index) => {
      const rejected = this.answers.get(label)?.present === false;
      const classes = `${rejected ? "rejected" : "passage"} ${label === this.focusedLabel ? "focused" : ""}`;
      const title = `${label} ${titles.get(label) ?? ""}`.trim();
      return this.#getPassages(label).map(([start, end]) => ({
        start,
        end,
        classes,
        hue: getHueClass(index),
        tag: label,
        title,
      }));
    });
    marks.sort((a, b) => (a.tag === this.focusedLabel) - (b.tag === this.focusedLabel));
    getSelection().removeAllRanges();
    renderHighlights($("note"), this.characters, marks);
    $("labels").replaceChildren(...this.labels.map((label, index) => this.#createRow(label, index)));
    $("finish-text").textContent = this.#getFinishText();
    this.#renderOutcome();
    $("note-state").textContent = `${this.answers.size} of ${this.labels.length} answered`;
    $("marker").hidden = true;
  }

  /** List the labels that are positive after Enter, since some rows may be out of view. */
  #renderOutcome() {
    const isPositive = (label) => this.answers.get(label)?.present ?? this.#getSuggestion(label);
    const chips = this.labels
      .map((label, index) => isPositive(label) && createSpan(`chip ${getHueClass(index)}`, label))
      .filter(Boolean);
    $("outcome").hidden = this.disputes.size > 0; // the undisputed labels are not on the page
    $("outcome").replaceChildren(createSpan("soft", chips.length ? "Positive labels" : "No positive labels"), ...chips);
  }

  #getFinishText() {
    const isComplete = !this.unansweredLabels.length;
    if (this.disputes.size) return isComplete ? "Next note" : "Skip this note";
    if (this.review.listed && !this.filterLabel) return isComplete ? "Confirm these labels" : "Accept the predictions";
    if (isComplete) return "Next note";
    if (this.filterLabel) return `Accept the prediction for ${this.filterLabel}`;
    if (this.review.blind) return this.answers.size ? "Mark the rest negative" : "Mark all negative";
    return this.answers.size ? "Accept the other predictions" : "Accept the predictions";
  }

  #createRow(label, index) {
    const [answer, prediction] = [this.answers.get(label), this.predictions.get(label)];
    const suggested = this.#getSuggestion(label);
    const createButton = (present, text) =>
      createElement(
        "button",
        {
          className: `${text.toLowerCase()} ${present === suggested ? "suggested" : ""}`,
          ariaPressed: String(answer?.present === present),
          ariaLabel: `${label}: ${text}`,
          onclick: () => this.setAnswer(present, label),
        },
        text,
      );
    const predictionText = prediction && `Model: ${prediction.given ? "yes" : "no"}, ${prediction.score.toFixed(2)}`;
    const changed = answer && answer.present !== this.#isPredicted(label);
    const name = createElement(
      "button",
      { className: "name", onclick: () => this.selectLabel(label) },
      createSpan("heading", createSpan(`chip ${getHueClass(index)}`, label), titles.get(label)),
      prediction && createSpan("soft", predictionText, changed && createSpan("changed", " · corrected")),
    );
    if (prediction) name.title = `The threshold is ${prediction.threshold}`;
    const row = createElement(
      "div",
      { className: `label ${label === this.focusedLabel ? "focused" : ""}` },
      createElement("kbd", { className: index < MAX_SHORTCUTS ? "" : "unseen" }, String(index + 1)),
      name,
      createSpan("answers", createButton(true, "Yes"), createButton(false, "No")),
      answer?.present !== false &&
        (answer || !this.disputes.size) &&
        this.#getPassages(label).map((passage) => this.#createPassageRow(label, index, passage, Boolean(answer))),
      Object.entries(this.disputes.get(label) ?? {}).flatMap(([reviewer, { present, passages }]) => [
        createSpan("vote", `${reviewer}: `, createElement("b", {}, present ? "Yes" : "No")),
        ...passages.map((passage) => this.#createPassageRow(label, index, passage, false)),
      ]),
    );
    row.dataset.label = label;
    return row;
  }

  #createPassageRow(label, index, [start, end], isRemovable) {
    const removePassage = () => {
      const passages = this.#getPassages(label).filter((other) => other[0] !== start || other[1] !== end);
      this.#saveAnswers({ [label]: { present: true, passages } });
      this.render();
    };
    return createElement(
      "div",
      { className: `quote ${getHueClass(index)}` },
      createElement(
        "button",
        { onclick: () => scrollToOffset($("note"), start, "center") },
        extractText(this.characters, start, end),
      ),
      isRemovable && createElement("button", { ariaLabel: "Remove this passage", onclick: removePassage }, "×"),
    );
  }

  #getCandidateLabels() {
    const ranked = [...this.predictions.keys()].sort(
      (a, b) => this.predictions.get(b).score - this.predictions.get(a).score,
    );
    const suggestions = ranked.filter((label) => !this.#isPredicted(label)).slice(0, MAX_SUGGESTIONS);
    const predicted = ranked.filter((label) => this.#isPredicted(label));
    return [...new Set([...predicted, ...suggestions, ...this.answers.keys(), this.filterLabel].filter(Boolean))];
  }

  #isPredicted(label) {
    return this.predictions.get(label)?.given ?? false;
  }

  /** The answer that Enter would give to `label`, or null if the page suggests none. */
  #getSuggestion(label) {
    const isSuggested = !this.review.blind && !this.disputes.size && this.unansweredLabels.includes(label);
    return isSuggested ? this.#isPredicted(label) : null;
  }

  /** Those of the last positive answer; before one, the disputing reviewers' or else the model's. */
  #getPassages(label) {
    if (this.markedPassages.has(label)) return this.markedPassages.get(label);
    const spans = this.disputes.has(label)
      ? Object.values(this.disputes.get(label)).flatMap((answer) => answer.passages)
      : (this.predictions.get(label)?.evidence ?? []).map(({ start, end }) => [start, end]);
    return [...new Map(spans.map((pair) => [String(pair), pair])).values()];
  }

  #saveAnswers(answers, finish = false) {
    const previous = Object.fromEntries(
      Object.keys(answers).map((label) => [label, this.answers.get(label) ?? { present: null }]),
    );
    for (const [label, answer] of Object.entries(answers)) {
      if (answer.present === null) this.answers.delete(label);
      else this.answers.set(label, answer);
      if (answer.present) this.markedPassages.set(label, answer.passages);
    }
    this.save({ answers, previous, finish });
  }

  #focusLabel(label) {
    this.focusedLabel = label;
    this.render();
    scrollToOffset($("note"), this.#getPassages(label)[0]?.[0]);
    this.#scrollToFocusedRow();
  }

  #scrollToFocusedRow() {
    $("labels").querySelector(".label.focused")?.scrollIntoView({ block: "nearest" });
  }
}
