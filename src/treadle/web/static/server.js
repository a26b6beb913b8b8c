// Talking to the server. Actions go one at a time, and one that could not be stored is sent again until it is.

import { byId, token } from "./dom.js";

const RETRY_MILLISECONDS = 1500;
const CANNOT_STORE = 507;

// It lasts through a reload, so that undo does too. A duplicated tab would inherit it, so an open tab keeps it hidden.
const tab = sessionStorage.getItem("tab") ?? crypto.randomUUID();
sessionStorage.removeItem("tab");
addEventListener("pagehide", () => sessionStorage.setItem("tab", tab));

/** @type {Promise<unknown>} */
let queue = Promise.resolve();
let unsaved = 0;

export class Refusal extends Error {}

/** @param {number} row */
export function pictureAddress(row, small = false) {
  return `picture/${row}?token=${token}${small ? "&small" : ""}`;
}

/** @param {string} route @param {object} body @returns {Promise<any>} */
export async function request(route, body = {}) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`api/${route}`, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("Treadle does not answer. Is the command still running?");
  });
  if (response.ok) return response.json();
  const message = (await response.json().catch(() => ({}))).error ?? `The server failed (${response.status}).`;
  throw response.status === CANNOT_STORE ? new Error(message) : new Refusal(message);
}

/** Send an action after all earlier ones. @param {string} route @param {object} body @returns {Promise<any>} */
export function act(route, body) {
  const action = structuredClone({ tab, ...body });
  unsaved += 1;
  showState("Saving…");
  const result = queue
    .then(() => persist(route, action))
    .finally(() => {
      unsaved -= 1;
      if (!unsaved) showState("Saved");
    });
  queue = result.catch(() => {});
  return result;
}

/** Wait until all actions so far are stored. */
export function settled() {
  return queue;
}

/** @param {string} route @param {object} action */
async function persist(route, action) {
  for (;;) {
    try {
      return await request(route, action);
    } catch (error) {
      if (error instanceof Refusal) throw error;
      showState(`Not saved, and trying again. ${/** @type {Error} */ (error).message}`, true);
      // To send it twice could take back two actions.
      if (route === "undo") throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }
}

/** @param {string} text */
function showState(text, isBad = false) {
  byId("saved").textContent = text;
  byId("saved").classList.toggle("bad", isBad);
}

addEventListener("beforeunload", (event) => {
  if (unsaved) event.preventDefault();
});
