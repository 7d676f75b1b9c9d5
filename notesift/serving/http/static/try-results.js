// The result list of the Try tab. Each section also appends its marks to `highlights`.

import { $, formatCount, createElement, createSpan } from "./dom.js";
import { getHueClass, extractText, scrollToOffset } from "./highlight.js";

const FLAGS = ["negated", "uncertain", "historical", "hypothetical", "family"];
const CONCEPT_PAGE_SIZE = 500;
const MIN_LISTED_SCORE = 0.1;
const MAX_EXPANDED_DETAILS = 4;

const formatNumber = (value) => value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 3 });
const createParagraph = (text) => createElement("p", {}, text);

export function createModelSection(model, row, descriptions, highlights) {
  const positiveLabels = row.labels[model];
  const [scores, details] = [row.scores, row.details].map((part) => new Map(Object.entries(part[model])));
  const negativeLabels = [...scores.keys()]
    .filter((label) => !positiveLabels.includes(label) && scores.get(label) >= MIN_LISTED_SCORE)
    .sort((a, b) => scores.get(b) - scores.get(a));

  function createLabelRow(label) {
    const [description, score] = [descriptions[label], scores.get(label)];
    const isPositive = positiveLabels.includes(label);
    const hue = isPositive && scores.has(label) ? getHueClass(highlights.hueCount++) : "";
    const passages = row.evidence[model][label] ?? [];
    const tag = `${model} ${label}`;
    for (const { start, end, rule } of hue ? passages : []) {
      highlights.marks.push({ start, end, classes: "passage", hue, tag, title: `${tag}: ${rule}` });
    }
    // A detail that is named after a label is its status, as in the findings model.
    const status = formatDetail(details.get(label));
    details.delete(label);
    const reason = [status && `Status: ${status}.`, explainDecision(label, score, description, positiveLabels)];
    return createResultRow(
      passages[0],
      createSpan(`chip ${isPositive ? hue : "off"}`, label),
      createSpan("soft grow", description.title),
      createSpan("figure", score === undefined ? "" : formatNumber(score)),
      createSpan("reason", reason.filter(Boolean).join(" ")),
    );
  }

  const [positiveRows, negativeRows] = [positiveLabels, negativeLabels].map((labels) => labels.map(createLabelRow));
  const detailLines = [...details]
    .filter(([, value]) => formatDetail(value))
    .map(([name, value]) => createParagraph(`${descriptions[name].title ?? formatName(name)}: ${formatDetail(value)}`));
  return createElement(
    "section",
    {},
    createElement("h2", {}, model),
    positiveRows.length ? positiveRows : createParagraph("No positive label"),
    negativeRows,
    detailLines.length > MAX_EXPANDED_DETAILS
      ? createElement("details", {}, createElement("summary", {}, "Other details"), detailLines)
      : detailLines,
  );
}

function explainDecision(label, score, { threshold, sources, requires, exclusive }, positiveLabels) {
  if (sources.length) {
    const positiveSources = sources.filter((source) => positiveLabels.includes(source));
    return `Derived from ${sources.join(" or ")}. Positive here: ${positiveSources.join(", ")}.`;
  }
  const thresholdText = `the threshold of ${formatNumber(threshold)}`;
  if (positiveLabels.includes(label)) {
    return score >= threshold
      ? `Reaches ${thresholdText}.`
      : `Below ${thresholdText}, but the highest score: this model always gives a label.`;
  }
  if (score < threshold) return `Negative: below ${thresholdText}.`;
  const cause =
    requires && !positiveLabels.includes(requires)
      ? `it requires ${requires}`
      : `only the highest ranked of ${exclusive.join(", ")} can be positive`;
  return `Negative although it reaches ${thresholdText}: ${cause}.`;
}

const formatName = (name) => name.replaceAll("_", " ").replace(/^./, (initial) => initial.toUpperCase());

/** Format a scalar, a quoted passage, or a list of them. Any other object gives an empty string. */
function formatDetail(value) {
  if (Array.isArray(value)) return value.map(formatDetail).filter(Boolean).join(", ");
  return typeof value === "object" ? String(value?.text ?? "") : String(value ?? "");
}

export function createConceptSection(characters, mentions, highlights) {
  const rows = mentions.map((mention) => {
    const { start, end, name, cui, cues } = mention;
    const flags = FLAGS.filter((flag) => mention[flag]);
    const classes = `concept ${mention.negated ? "negated" : flags.length ? "qualified" : ""}`;
    const title = [name, cui, mention.section, ...flags].filter(Boolean).join(" · ");
    highlights.marks.push(
      { start, end, classes, title },
      ...cues.map((cue) => ({ ...cue, classes: "cue", title: `${cue.flag} cue: ${cue.rule}` })),
    );
    const row = createResultRow(
      mention,
      createSpan(classes, extractText(characters, start, end)),
      createSpan("soft grow", flags.join(", ")),
      createSpan("figure", cui),
    );
    return Object.assign(row, { title });
  });
  const heading = createElement("h2");
  const moreButton = createElement("button", { className: "show-more", onclick: showNextPage }, "Show more");
  const section = createElement("section", { id: "try-concepts" }, heading, moreButton);

  function showNextPage() {
    moreButton.before(...rows.splice(0, CONCEPT_PAGE_SIZE));
    moreButton.hidden = !rows.length;
    const prefix = rows.length ? `First ${(mentions.length - rows.length).toLocaleString("en")} of ` : "";
    heading.textContent = prefix + formatCount(mentions.length, "concept");
  }
  showNextPage();
  return section;
}

function createResultRow(passage, ...children) {
  const onclick = () => passage && scrollToOffset($("try-note"), passage.start, "center");
  return createElement("button", { className: "result", onclick }, ...children);
}
