import { requestJson } from "./api.js";
import { $, showError } from "./dom.js";
import { initReviewTab } from "./review.js";
import { initTryTab } from "./try.js";

async function initPage() {
  const review = (await requestJson("page")).reviewing && (await requestJson("review"));
  const initializers = new Map([
    ["try", initTryTab],
    ["review", () => initReviewTab(review)],
  ]);
  // A blind reviewer could paste a note into Try and read the model's answer.
  $("try-tab").hidden = Boolean(review.blind);

  async function showTab() {
    const requestedTab = location.hash.slice(1) || (review ? "review" : "try");
    const tab = requestedTab === "review" || review.blind ? "review" : "try";
    const view = tab === "review" && !review ? "no-review" : tab;
    for (const main of document.querySelectorAll("main")) main.hidden = main.id !== view;
    for (const name of ["try", "review"]) $(`${name}-tab`).ariaCurrent = String(name === tab);
    document.body.dataset.view = view;
    document.activeElement.blur();
    const initialize = initializers.get(view);
    initializers.delete(view);
    await initialize?.();
  }
  addEventListener("hashchange", () => showTab().catch((error) => showError(error.message)));
  await showTab();
}

initPage().catch((error) => showError(error.message));
