// Elements are built from nodes and never from markup, so a note's text stays text.

export const $ = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const createSpan = (className, ...children) => createElement("span", { className }, ...children);

export const formatCount = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function showError(message) {
  $("problem").textContent = message ?? "";
  $("problem").hidden = !message;
}

/** Prompt for one line. Dismissing the dialog keeps `current`, or asks again if there is none. */
export async function promptUser({ title, text, type = "text", maxLength = 1000, current = "" }) {
  $("question-title").textContent = title;
  $("question-text").textContent = text;
  Object.assign($("reply"), { type, maxLength, value: current });
  let reply = current;
  $("reply").form.onsubmit = () => {
    reply = $("reply").value.trim();
  };
  do {
    $("question").showModal();
    $("reply").select();
    await new Promise((resolve) => $("question").addEventListener("close", resolve, { once: true }));
  } while (!reply);
  $("reply").value = "";
  return reply;
}

/** Run `callback` after `milliseconds` without a call. It receives `isCurrent`, which is false after a later call. */
export function debounce(callback, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    const ownTimer = (timer = setTimeout(() => callback(() => timer === ownTimer), milliseconds));
  };
}
