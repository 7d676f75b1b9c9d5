import { $, promptUser, showError } from "./dom.js";

const TIMEOUT_MILLISECONDS = 60_000;
export const RETRY_MILLISECONDS = 1000;
const OUTAGE_MESSAGE = "The service is unreachable. Check that it is running.";
let tokenPrompt = null;
let healthTimer;

const parseToken = (url) => URL.parse(url)?.searchParams.get("token");

// Move the token from the URL to session storage, so that bookmarks and copied links do not contain it.
if (parseToken(location.href)) {
  sessionStorage.setItem("token", parseToken(location.href));
  history.replaceState(null, "", location.pathname + location.hash);
}

export class ServiceError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
    this.isRetryable = !status || status === 408 || status >= 500;
  }
}

/** Send a POST if there is a body, else a GET. The token is in session storage, not a cookie, which prevents CSRF. */
export async function sendRequest(path, body, signal) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${encodeToken(token)}` }) },
    body: body && JSON.stringify(body),
    signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MILLISECONDS), signal].filter(Boolean)),
  }).catch(() => {
    signal?.throwIfAborted();
    pollHealth();
    throw new ServiceError(OUTAGE_MESSAGE);
  });
  if (response.status === 401) {
    const hint = "Enter the token that was set, or the address that was printed, when the service was started.";
    const text = token ? `That token was refused. ${hint}` : hint;
    const reply = await (tokenPrompt ??= promptUser({ title: "The service's token", text, type: "password" }));
    sessionStorage.setItem("token", parseToken(reply) ?? reply);
    tokenPrompt = null;
    return sendRequest(path, body, signal);
  }
  if (!response.ok) {
    const errorBody = await response.json().catch(() => ({}));
    throw new ServiceError(errorBody.error ?? `The service answered ${response.status}.`, response.status);
  }
  return response;
}

/** Clear the outage warning as soon as the service responds, also when no request is pending. */
function pollHealth() {
  clearTimeout(healthTimer);
  healthTimer = setTimeout(async () => {
    const response = await fetch("health").catch(() => null);
    if (!response?.ok) pollHealth();
    else if ($("problem").textContent.endsWith(OUTAGE_MESSAGE)) showError(null);
  }, RETRY_MILLISECONDS);
}

export const requestJson = async (path, body, signal) => (await sendRequest(path, body, signal)).json();

// A header cannot carry other characters, and no valid token has them.
const encodeToken = (token) => token.replace(/[^!-~]/g, "?");

export const titles = new Map();

export async function loadTitles(labels) {
  const uncachedLabels = labels.filter((label) => !titles.has(label));
  if (!uncachedLabels.length) return;
  const fetchedTitles = new Map(Object.entries(await requestJson("page/titles", uncachedLabels)));
  for (const label of uncachedLabels) titles.set(label, fetchedTitles.get(label) ?? "");
}
