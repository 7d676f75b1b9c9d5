// Sends decisions in order, and retries each until the service has saved it.
// Until then it is kept in local storage, to survive a reload. It holds labels and offsets, and no note text or id.

import { requestJson, RETRY_MILLISECONDS, ServiceError } from "./api.js";
import { $, formatCount, showError } from "./dom.js";

const OTHER_REVIEW_STATUS = 409;

export class Outbox {
  #keyPrefix;
  #lastTime = 0;
  #pendingCount = 0;
  #lastDelivery = Promise.resolve();
  #rejection = null;
  fatalError = null;

  /** Also sends the decisions that an earlier page left unsaved. `onSaved` receives the progress. */
  constructor(reviewId, onSaved, onRejected) {
    Object.assign(this, { onSaved, onRejected });
    this.#keyPrefix = `decision:${reviewId}:`;
    const storedKeys = Object.keys(localStorage).filter((key) => key.startsWith(this.#keyPrefix));
    for (const key of storedKeys.sort()) this.#enqueueDecision(key);
    addEventListener("beforeunload", (event) => this.#pendingCount && event.preventDefault());
  }

  send(decision) {
    // A key for each decision, so that tabs never overwrite each other's. Keys sort in the order of the decisions.
    this.#lastTime = Math.max(Date.now(), this.#lastTime + 1);
    const key = `${this.#keyPrefix}${this.#lastTime}:${Math.random()}`;
    localStorage.setItem(key, JSON.stringify(decision));
    this.#enqueueDecision(key);
  }

  /** Resolve once no decision is pending: to the message of one that the service rejected, or else to null. */
  async flush() {
    await this.#lastDelivery;
    if (this.fatalError) throw this.fatalError;
    const rejection = this.#rejection;
    this.#rejection = null;
    return rejection;
  }

  #enqueueDecision(key) {
    this.#pendingCount++;
    if ($("saved").dataset.state !== "failed") this.#showStatus("saving", "Saving…");
    this.#lastDelivery = this.#lastDelivery.then(() => this.#deliverDecision(key));
  }

  async #deliverDecision(key) {
    let isRetry = false;
    // The key also disappears when another tab has delivered the decision.
    while (!this.fatalError && localStorage.getItem(key)) {
      try {
        this.onSaved(await requestJson("review/decide", JSON.parse(localStorage.getItem(key))));
        localStorage.removeItem(key);
      } catch (error) {
        this.#showStatus("failed", "Not saved");
        if (error.status === OTHER_REVIEW_STATUS) {
          this.fatalError = new Error(`The last answer is kept until its review is open again. ${error.message}`);
          showError(this.fatalError.message);
        } else if (error instanceof ServiceError && !error.isRetryable) {
          localStorage.removeItem(key);
          this.#rejection = `An answer was not saved. ${error.message}`;
          this.onRejected();
        } else {
          isRetry = true;
          showError(`${formatCount(this.#pendingCount, "unsaved change")} kept in this browser. ${error.message}`);
          await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
        }
      }
    }
    if (isRetry && !this.fatalError) showError(null);
    if (--this.#pendingCount === 0 && !this.fatalError && !this.#rejection) this.#showStatus("saved", "Saved");
  }

  #showStatus(state, text) {
    $("saved").dataset.state = state;
    $("saved").textContent = text;
  }
}
