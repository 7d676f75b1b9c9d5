// The Try tab: a pasted note with its labels, concepts and cues.

import { requestJson } from "./api.js";
import { $, debounce, showError } from "./dom.js";
import { renderHighlights } from "./highlight.js";
import { createConceptSection, createModelSection } from "./try-results.js";

const DEBOUNCE_MILLISECONDS = 150;
const EXAMPLE = [
  "HPI: 81M with COPD, admitted with three days of cough. Denies chest pain or fever.",
  "Family History: Father had a stroke.",
  "Chest X-ray: Right lower lobe pneumonia. No pneumothorax.",
  "Family meeting held with his wife and son. He has said that he would not want to be kept alive on machines.",
  "Code status: DNR/DNI.",
  "Follow up in the pulmonary clinic on 3/14 at 10:30 am. Return if shortness of breath develops.",
].join("\n\n");

export function initTryTab() {
  let controller;
  let savedText = "";
  const scheduleRequest = debounce(() => loadResults(controller.signal), DEBOUNCE_MILLISECONDS);

  // Results are cleared at once, so that they are never shown beside another text.
  function updateResults() {
    controller?.abort();
    controller = new AbortController();
    $("try-note").textContent = $("try-text").value;
    $("try-results").replaceChildren();
    setBusy(true);
    scheduleRequest();
  }

  function replaceText(text) {
    $("try-text").value = text;
    $("undo-example").hidden = !savedText;
    updateResults();
  }

  $("try-text").oninput = updateResults;
  $("example").onclick = () => {
    if ($("try-text").value !== EXAMPLE) savedText = $("try-text").value || savedText;
    replaceText(EXAMPLE);
  };
  $("undo-example").onclick = () => {
    const text = savedText;
    savedText = "";
    replaceText(text);
  };
  updateResults();
}

function setBusy(isBusy) {
  $("try-results").ariaBusy = String(isBusy);
  $("try-status").textContent = isBusy ? "Labelling…" : "";
}

async function loadResults(signal) {
  const text = $("try-text").value;
  try {
    const [[row], mentions] = await Promise.all(
      ["label", "annotate"].map((path) => requestJson(path, { text }, signal)),
    );
    const error = row.error ?? mentions[0]?.error;
    if (error) throw new Error(error);
    const labelsByModel = Object.entries(row.labels).map(([model, labels]) => [
      model,
      [...labels, ...Object.keys(row.scores[model]), ...Object.keys(row.details[model])],
    ]);
    const descriptions = await requestJson("page/labels", Object.fromEntries(labelsByModel), signal);
    signal.throwIfAborted();
    showError(null);
    renderResults(Array.from(text), row, mentions, descriptions);
  } catch (error) {
    if (signal.aborted) return;
    showError(error.message);
  }
  setBusy(false);
}

function renderResults(characters, row, mentions, descriptions) {
  const highlights = { marks: [], hueCount: 0 };
  $("try-results").replaceChildren(
    ...Object.keys(row.labels).map((model) => createModelSection(model, row, descriptions[model], highlights)),
    createConceptSection(characters, mentions, highlights),
  );
  renderHighlights($("try-note"), characters, highlights.marks);
}
