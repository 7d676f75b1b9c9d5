// The service counts code points and JavaScript counts UTF-16 units, so a note is handled as an array of code points.

import { createElement } from "./dom.js";

const hues = [205, 38, 145, 345, 265, 178, 15, 75];
const hueSheet = new CSSStyleSheet();
document.adoptedStyleSheets.push(hueSheet);
getHueClass(0); // the legend uses it before any result

/** Return a class with a distinct hue for each index. After the presets, each hue bisects the widest unused range. */
export function getHueClass(index) {
  for (let next = hueSheet.cssRules.length; next <= index; next++) {
    if (next === hues.length) {
      const sorted = hues.toSorted((a, b) => a - b);
      const gaps = sorted.map((hue, rank) => (sorted[rank + 1] ?? sorted[0] + 360) - hue);
      const widestGap = Math.max(...gaps);
      hues.push((sorted[gaps.indexOf(widestGap)] + widestGap / 2) % 360);
    }
    hueSheet.insertRule(`.hue-${next} { --hue: ${hues[next]}; }`);
  }
  return `hue-${index}`;
}

export const extractText = (characters, start, end) => characters.slice(start, end).join("").replace(/\s+/g, " ");

/** Fill `target` with the note. A mark is {start, end, classes, hue, tag, title}; of overlapping hues the last shows. */
export function renderHighlights(target, characters, marks) {
  const marksByStart = new Map([0, characters.length].map((position) => [position, []]));
  marks.forEach((mark, order) => {
    for (const position of [mark.start, mark.end]) if (!marksByStart.has(position)) marksByStart.set(position, []);
    marksByStart.get(mark.start).push({ ...mark, order });
  });
  const boundaries = [...marksByStart.keys()].sort((a, b) => a - b);
  const fragment = document.createDocumentFragment();
  let activeMarks = [];
  boundaries.slice(0, -1).forEach((start, index) => {
    activeMarks = [...activeMarks, ...marksByStart.get(start)]
      .filter((mark) => mark.end > start)
      .sort((a, b) => a.order - b.order);
    // A tag's words come from the style sheet, so they are neither selected nor counted.
    for (const mark of marksByStart.get(start).filter((mark) => mark.tag)) {
      const tag = createElement("span", { className: `tag ${mark.hue} ${mark.classes}` });
      tag.dataset.tag = mark.tag;
      fragment.append(tag);
    }
    const text = characters.slice(start, boundaries[index + 1]).join("");
    const className = [
      ...activeMarks.map((mark) => mark.classes),
      activeMarks.findLast((mark) => mark.hue)?.hue ?? "",
    ].join(" ");
    const title = [...new Set(activeMarks.map((mark) => mark.title))].filter(Boolean).join("\n");
    const markElement = activeMarks.length ? createElement("mark", { className, title }, text) : null;
    if (markElement) markElement.dataset.start = start;
    fragment.append(markElement ?? text);
  });
  target.replaceChildren(fragment);
}

export function scrollToOffset(target, start, block = "nearest") {
  target.querySelector(`mark[data-start="${start}"]`)?.scrollIntoView({ block });
}

/** Select the sentence after the selection (`step` 1) or before it (-1); without one, the first that is visible. */
export function selectSentence(target, step) {
  const walker = document.createTreeWalker(target, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  const locateOffset = (offset) => {
    for (const node of nodes) {
      if (offset <= node.length) return [node, offset];
      offset -= node.length;
    }
  };
  const ranges = Array.from(new Intl.Segmenter("en", { granularity: "sentence" }).segment(target.textContent))
    .filter(({ segment }) => segment.trim())
    .map(({ index, segment }) => {
      const range = new Range();
      range.setStart(...locateOffset(index));
      range.setEnd(...locateOffset(index + segment.trimEnd().length));
      return range;
    });
  const [selection, sheet] = [getSelection(), target.parentElement];
  const current = !selection.isCollapsed && target.contains(selection.anchorNode) && selection.getRangeAt(0);
  const compareStart = (range) => range.compareBoundaryPoints(Range.START_TO_START, current);
  const sheetBox = sheet.getBoundingClientRect();
  const range = !current
    ? ranges.find((range) => range.getBoundingClientRect().top >= sheetBox.top)
    : step > 0
      ? ranges.find((range) => compareStart(range) > 0)
      : ranges.findLast((range) => compareStart(range) < 0);
  if (!range) return;
  selection.setBaseAndExtent(range.startContainer, range.startOffset, range.endContainer, range.endOffset);
  const box = range.getBoundingClientRect();
  if (box.top < sheetBox.top || box.bottom > sheetBox.bottom - 60)
    sheet.scrollTop += box.top - sheetBox.top - sheetBox.height / 3;
}

/** The [start, end] of the selection in `target`, without white space at its ends; or null. */
export function getSelectedSpan(target, characters) {
  const selection = getSelection();
  if (selection.isCollapsed || !selection.getRangeAt(0).intersectsNode(target)) return null;
  const range = selection.getRangeAt(0);
  const getOffset = (node, position, fallback) => {
    if (!target.contains(node)) return fallback;
    const prefixRange = new Range();
    prefixRange.setStart(target, 0);
    prefixRange.setEnd(node, position);
    return Array.from(prefixRange.toString()).length;
  };
  let start = getOffset(range.startContainer, range.startOffset, 0);
  let end = getOffset(range.endContainer, range.endOffset, characters.length);
  while (start < end && /\s/.test(characters[start])) start++;
  while (start < end && /\s/.test(characters[end - 1])) end--;
  return start < end ? [start, end] : null;
}
