// Renders the queue, the position in it, and the progress of the sample.

import { $, createElement, createSpan, formatCount } from "./dom.js";

const MAX_PREVIOUS_ENTRIES = 200;
const STATE_ICONS = { done: "✓", begun: "…", new: "" };

const formatUnit = (review, entry) =>
  `${review.unit[0].toUpperCase()}${review.unit.slice(1)} ${entry.unit_id.replace(/@(.*)T(.*)/, " at $1 $2")}`;

export function renderNoteHeader(review, queue, queueIndex, note) {
  const entry = queue.notes[queueIndex];
  const patient = note.patient && !(entry.unit_id && review.unit === "patient") && `Patient ${note.patient}`;
  const fields = [entry.unit_id && formatUnit(review, entry), patient, note.category, note.written].filter(Boolean);
  $("note-facts").replaceChildren(
    createElement("h2", {}, `Note ${note.note_id}`),
    createSpan("soft grow", fields.join("  ·  ")),
    createSpan("figure", `${(entry.rank ?? queueIndex) + 1} of ${queue.total.toLocaleString("en")}`),
  );
}

export function renderQueueEnd(queue, progress) {
  const [title, advice] = {
    sample: ["The sample has no more notes for you", "Export the review, or start the service with a larger --sample."],
    picked: [queue.notes.length ? "End of the list" : "No note matches", "Change the filters, or export the review."],
    disputes: progress.disputed
      ? ["End of the list", "Select a skipped note on the list to resolve it."]
      : ["No unresolved disagreements", "A note is listed when two reviewers have given one label different answers."],
  }[queue.kind];
  for (const id of ["note", "note-facts", "note-state", "labels"]) $(id).replaceChildren();
  $("queue-end").replaceChildren(createElement("h2", {}, title), createElement("p", {}, advice));
}

/** Render the list of notes, and the timeline of the open note's unit. `selectEntry` receives an entry's index. */
export function renderQueue(review, queue, queueIndex, selectEntry) {
  const createButton = (index, ...children) =>
    createElement(
      "button",
      { className: queue.notes[index].state, ariaCurrent: String(index === queueIndex), onclick: () => selectEntry(index) },
      ...children,
    );
  const firstIndex = Math.max((queueIndex ?? queue.notes.length) - MAX_PREVIOUS_ENTRIES, 0);
  const items = queue.notes.flatMap((entry, index) => {
    if (index < firstIndex) return [];
    const button = createButton(
      index,
      createSpan("state", STATE_ICONS[entry.state]),
      createSpan("id", entry.note_id),
      createSpan("soft grow", entry.labels.join(" ")),
      createSpan("figure", entry.score > 0 && entry.score.toFixed(2)),
    );
    const startsUnit = entry.unit_id && entry.rank !== queue.notes[index - 1]?.rank;
    const heading = startsUnit ? [createElement("li", { className: "unit" }, formatUnit(review, entry))] : [];
    return [...heading, createElement("li", {}, button)];
  });
  $("queue").replaceChildren(...items);

  const current = queue.notes[queueIndex];
  const timeline = queue.notes.flatMap((entry, index) => {
    if (!entry.unit_id || entry.rank !== current?.rank) return [];
    const title = `${STATE_ICONS[entry.state]} ${entry.category || `Note ${entry.note_id}`}`.trim();
    return createButton(index, title, createSpan("soft", `\n${entry.written || "Undated"}`));
  });
  $("unit-notes").replaceChildren(...timeline);
  $("unit-notes").hidden = !timeline.length;
  // Not scrollIntoView, which in a narrow window would also scroll the page away from the labels.
  for (const list of [$("queue"), $("unit-notes")]) {
    const [box, listBox] = [list.querySelector("[aria-current=true]") ?? list, list].map((part) =>
      part.getBoundingClientRect(),
    );
    list.scrollTop += Math.min(box.top - listBox.top, 0) + Math.max(box.bottom - listBox.bottom, 0);
    list.scrollLeft += Math.min(box.left - listBox.left, 0) + Math.max(box.right - listBox.right, 0);
  }
}

/** The bar counts the reviewer's own draws, or everyone's if the sample `isShared`. */
export function renderProgress(review, progress, isShared) {
  const { sampled, waiting, needed, disputed = 0 } = progress; // only an adjudicator receives `disputed`
  const finished = Math.min(isShared ? sampled + waiting : progress.finished_by_reviewer, review.sample_size);
  Object.assign($("progress"), { max: review.sample_size, value: finished });
  const total = formatCount(review.sample_size, review.unit);
  $("progress-text").textContent = `${finished.toLocaleString("en")} of ${total} finished${isShared ? " in all" : ""}`;
  const population = `Drawn from ${formatCount(review.draw_count, review.unit)}.`;
  $("progress-advice").className = waiting ? "changed" : "soft";
  $("progress-advice").textContent = waiting
    ? `${formatCount(waiting, `later ${review.unit}`)} will count once number ${sampled + 1} is finished.`
    : sampled < needed
      ? `${population} Metrics require at least the first ${needed}.`
      : `${population} You can stop after any ${review.unit}.`;
  $("dispute-count").textContent =
    `${formatCount(disputed, "note")} unresolved. Your answers overrule only the disputed labels.`;
}
