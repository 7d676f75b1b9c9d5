// The Review tab: the queue of notes, moving through it, and the keyboard.

import { requestJson, loadTitles, sendRequest, titles } from "./api.js";
import { $, promptUser, formatCount, createElement, showError } from "./dom.js";
import { selectSentence } from "./highlight.js";
import { Outbox } from "./outbox.js";
import { renderNoteHeader, renderProgress, renderQueue, renderQueueEnd } from "./queue-view.js";
import { initLabelSearch } from "./search.js";
import { getNoteLabels, NoteView } from "./note-view.js";

let review, reviewer, outbox, openSearch, progress;
let queue = { kind: "sample", notes: [], total: 0 }; // `kind` is the route: sample, picked or disputes
let queueIndex = null; // null past the end of the queue
let noteView = null;
let navigation = null; // the promise of the navigation in progress
let isEditingControl = false; // whether the last input was a key in one of the queue's controls

export async function initReviewTab(settings) {
  review = settings;
  outbox = new Outbox(review.review, updateProgress, () => navigate(() => {}));
  openSearch = initLabelSearch(() => (navigation ? null : noteView));
  await loadTitles(review.labels);
  $("run").textContent = `${review.model} on ${review.run}${review.blind ? ", blind" : ""}`;
  $("picked-queue").hidden = $("export").hidden = review.blind;
  $("patient-filter").hidden = !review.has_patients;
  const createOption = (label) => createElement("option", { value: label }, `${label}  ${titles.get(label)}`.trim());
  $("label").append(createElement("option", { value: "" }, "Any"), ...review.labels.map(createOption));
  $("share").checked = sessionStorage.getItem("share") === "true";
  updateProgress(review.progress);
  addEventListeners();
  // Asked in each new tab: the last name may be that of someone else at this desk.
  await setReviewer(sessionStorage.getItem("reviewer") ?? (await promptReviewer()));
}

function addEventListeners() {
  for (const kind of ["sample", "picked"]) $(`${kind}-queue`).onclick = () => navigate(() => loadQueue(kind));
  $("share").onchange = $("filters").onchange = async () => {
    sessionStorage.setItem("share", $("share").checked);
    while (navigation) await navigation;
    navigate(loadQueue);
  };
  addEventListener("pointerdown", () => (isEditingControl = false));
  $("filters").onsubmit = (event) => event.preventDefault();
  $("finish").onclick = finishNote;
  $("reviewer").onclick = async () => setReviewer(await promptReviewer());
  $("export").onclick = () => navigate(downloadExport);
  $("marker").onmousedown = $("labels").onmousedown = (event) => event.preventDefault(); // keeps the selection
  for (const type of ["mouseup", "keyup"])
    addEventListener(type, () => setTimeout(() => noteView?.renderSelectionToolbar()));
  $("note-sheet").onscroll = () => noteView?.renderSelectionToolbar();
  addEventListener("keydown", handleKeyDown);
}

function handleKeyDown(event) {
  const isControl = event.target.matches("input, select");
  const isQueueControl = isControl && event.target.closest("#filters, #sample-controls") !== null;
  isEditingControl = isQueueControl && !["Enter", "Escape"].includes(event.key);
  if (isQueueControl && !isEditingControl) {
    event.preventDefault();
    $("note-sheet").focus();
  }
  const activatesControl = event.key === "Enter" && event.target.matches("button, a");
  const isModified = event.ctrlKey || event.metaKey || event.altKey;
  if ($("review").hidden || $("question").open || isControl || activatesControl || isModified) return;
  const selectionKeys = {
    s: () => selectSentence($("note"), -1),
    arrowleft: () => getSelection().modify("extend", "backward", "word"),
    arrowright: () => getSelection().modify("extend", "forward", "word"),
    arrowup: () => getSelection().modify("extend", "backward", "line"),
    arrowdown: () => getSelection().modify("extend", "forward", "line"),
  };
  const navigationKeys = {
    arrowdown: () => noteView?.moveFocus(1),
    arrowup: () => noteView?.moveFocus(-1),
    j: () => noteView?.moveFocus(1),
    k: () => noteView?.moveFocus(-1),
    arrowleft: () => navigate(() => openNote(Math.max((queueIndex ?? queue.notes.length) - 1, 0))),
    arrowright: skipForward,
    s: () => selectSentence($("note"), 1),
    escape: () => getSelection().removeAllRanges(),
    "/": () => !$("adding").hidden && openSearch(),
  };
  const decisionKeys = {
    y: () => noteView?.setAnswer(true),
    n: () => noteView?.setAnswer(false),
    u: () => noteView?.setAnswer(null),
    enter: finishNote,
  };
  const key = event.key.toLowerCase();
  const action = /^[1-9]$/.test(key)
    ? () => noteView?.selectLabel(noteView.labels[key - 1])
    : ((event.shiftKey && selectionKeys[key]) || (navigationKeys[key] ?? decisionKeys[key]));
  if (!action) return;
  event.preventDefault();
  // A key that is held down, or typed ahead of the page, would answer for a note that nobody has read.
  if (!navigation && !outbox.fatalError && !(event.repeat && key in decisionKeys)) action();
}

/** Run `change` once every decision is saved. Until then the page accepts no answer. */
function navigate(change) {
  navigation ??= runNavigation(change);
  return navigation;
}

async function runNavigation(change) {
  setBusy(true);
  try {
    const rejection = await outbox.flush();
    showError(rejection);
    // After a rejected decision the page differs from the file, so the same note is shown as it is saved.
    await (rejection && noteView ? openNote(queueIndex) : change());
  } catch (error) {
    showError(error.message);
  }
  navigation = null;
  setBusy(false);
  // Otherwise the Enter that is meant for a filter would answer a note that nobody has read.
  if (!isEditingControl) $("note-sheet").focus({ preventScroll: true });
}

function setBusy(isBusy) {
  $("review").ariaBusy = String(isBusy);
  for (const part of $("review").querySelectorAll("#queues, #queue, .column + .column, #marker")) part.inert = isBusy;
}

function finishNote() {
  if (!noteView) return;
  noteView.finishNote();
  navigate(openNextNote);
}

function skipForward() {
  if (queueIndex === null) return;
  const isLast = queueIndex === queue.notes.length - 1;
  if (queue.kind !== "sample" || !isLast || queue.notes[queueIndex].state === "done") navigate(openNextNote);
  else showError("Finish this note with Enter first. Skipping the hard notes would bias the sample.");
}

async function openNextNote() {
  const [entry, nextEntry] = queue.notes.slice(queueIndex);
  const isSample = queue.kind === "sample";
  const hasMore = queue.isRetrained || (queue.hidesDone && queue.total > queue.notes.length);
  // The service assigns the sample's next draw, since another reviewer may have taken this one meanwhile.
  if (nextEntry && (!isSample || nextEntry.state === "done" || nextEntry.rank === entry.rank))
    await openNote(queueIndex + 1);
  else if (isSample || hasMore) await loadQueue();
  else await openNote(null);
}

async function loadQueue(kind = queue.kind) {
  const filters = {
    sample: { share: $("share").checked },
    picked: { label: $("label").value, patient: $("patient").value, order: $("order").value, to_do: $("to-do").checked },
    disputes: {},
  }[kind];
  const isRetrained = filters.order === "informative";
  if (isRetrained) $("matches").textContent = "Retraining on the answers so far…";
  const response = await requestJson(`review/${kind}`, { reviewer, ...filters });
  queue = { ...response, kind, isRetrained, label: filters.label ?? "", hidesDone: filters.to_do };
  for (const name of ["sample", "picked"]) $(`${name}-queue`).ariaPressed = String(name === kind);
  $("queues").hidden = kind === "disputes";
  $("sample-controls").hidden = kind !== "sample";
  $("filters").hidden = kind !== "picked";
  $("dispute-controls").hidden = kind !== "disputes";
  $("adding").hidden = !review.listed || kind === "disputes";
  const retraining = isRetrained ? ", then the model is retrained" : "";
  $("matches").textContent = `${formatCount(queue.total, "note")}${retraining}. These answers are for training only.`;
  updateProgress(progress);
  await openNote(queue.start ?? (kind === "picked" ? 0 : null));
}

async function openNote(entryIndex) {
  const entry = queue.notes[entryIndex];
  const noteRequest = { review: review.review, reviewer, note: entry?.note };
  const note = entry && (await requestJson("review/note", noteRequest));
  if (note) await loadTitles(getNoteLabels(note));
  if (note && queue.kind === "disputes" && !Object.keys(note.disputes).length) return loadQueue(); // agreed meanwhile
  const selectEntry = (index) => navigate(() => openNote(index));
  const sampled = queue.kind === "sample";
  let wasFinished = entry?.state === "done" || entry?.wasFinished;
  const save = (decision) => {
    outbox.send({ ...noteRequest, ...decision, sampled });
    wasFinished ||= decision.finish;
    // A finished note is finished again as soon as its withdrawn answer is replaced.
    const isDone = !noteView.unansweredLabels.length && (wasFinished || queue.label || queue.kind === "disputes");
    const state = isDone ? "done" : noteView.answers.size ? "begun" : "new";
    for (const other of queue.notes) if (other.note === entry.note) Object.assign(other, { state, wasFinished });
    renderQueue(review, queue, queueIndex, selectEntry);
  };
  queueIndex = note ? entryIndex : null;
  $("review").classList.toggle("ended", !note);
  $("queue-end").hidden = Boolean(note);
  renderQueue(review, queue, queueIndex, selectEntry);
  noteView = note ? new NoteView(review, note, queue.label, save) : null;
  if (note) renderNoteHeader(review, queue, queueIndex, note);
  else renderQueueEnd(queue, progress);
  $("note-facts").scrollIntoView({ block: "nearest" }); // in a narrow window, the labels are below the note
}

function updateProgress(newProgress) {
  progress = newProgress;
  renderProgress(review, progress, $("share").checked);
}

function promptReviewer() {
  const hint = review.blind ? "" : " To resolve other reviewers’ disagreements, enter “adjudicator”.";
  const text = `Your name is saved with each decision.${hint}`;
  return promptUser({ title: "Who is reviewing?", text, maxLength: 80, current: reviewer });
}

function setReviewer(name) {
  return navigate(async () => {
    const account = await requestJson("review/reviewer", { reviewer: name });
    noteView = null;
    reviewer = $("reviewer").textContent = account.reviewer;
    sessionStorage.setItem("reviewer", reviewer);
    progress = account.progress;
    await loadQueue(account.is_adjudicator ? "disputes" : queue.kind === "picked" ? "picked" : "sample");
  });
}

async function downloadExport() {
  const href = URL.createObjectURL(await (await sendRequest("review/export")).blob());
  createElement("a", { href, download: "reviewed.csv" }).click();
  URL.revokeObjectURL(href);
}
