// Adding a label or code to a note, where there are too many to show.

import { requestJson, titles } from "./api.js";
import { $, debounce, createElement, showError, createSpan } from "./dom.js";

/** `getNoteView` returns the open note, if any. Returns a function that focuses the search field. */
export function initLabelSearch(getNoteView) {
  const [input, list] = [$("search"), $("found")];
  let selectedSpan = null;
  const closeSearch = () => {
    input.value = "";
    input.blur();
    searchLabels();
    list.replaceChildren();
  };
  const createOption = ({ label, title }) => {
    const onclick = () => {
      titles.set(label, title);
      getNoteView()?.addLabel(label, selectedSpan);
      closeSearch();
    };
    return createElement(
      "button",
      { className: "result", onclick },
      createSpan("chip", label),
      createSpan("grow", title),
    );
  };
  const searchLabels = debounce(async (isCurrent) => {
    const query = input.value.trim();
    const matches = query
      ? await requestJson("review/labels", { query }).catch((error) => showError(error.message))
      : [];
    if (!isCurrent() || !matches) return;
    list.replaceChildren(...matches.map(createOption));
    list.firstChild?.classList.add("chosen");
    if (query && !matches.length) list.append(createSpan("soft", "Nothing matches."));
  }, 100);
  // Moving the focus clears the selection, so it is saved first.
  const saveSelection = () => (selectedSpan = getNoteView()?.getSelectedSpan());

  input.onmousedown = saveSelection;
  input.onblur = closeSearch;
  list.onmousedown = (event) => event.preventDefault();
  input.oninput = () => {
    list.querySelector(".chosen")?.classList.remove("chosen"); // or a quick Enter would take the last query's
    searchLabels();
  };
  input.onkeydown = (event) => {
    const activeOption = list.querySelector(".chosen");
    const next = { ArrowDown: activeOption?.nextSibling, ArrowUp: activeOption?.previousSibling }[event.key];
    if (event.key === "Escape") closeSearch();
    if (event.key === "Enter") activeOption?.click();
    if (!next) return;
    event.preventDefault();
    activeOption.classList.remove("chosen");
    next.classList.add("chosen");
    next.scrollIntoView({ block: "nearest" });
  };
  return () => {
    saveSelection();
    input.focus();
  };
}
