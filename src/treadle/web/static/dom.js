// Making elements. Text only ever becomes text nodes, so a name can never be taken for markup.

/** @typedef {Record<string, string | number>} Attributes */

export const token = new URLSearchParams(location.search).get("token") ?? "";

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} tag @param {Attributes} attributes @param {(Node | string)[]} children */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {(Node | string)[]} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element @param {Attributes} attributes @param {(Node | string)[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, String(value));
  }
  element.append(...children);
  return element;
}

/** Ask for a line of text. It is empty if the person cancels. @param {string} question @returns {Promise<string>} */
export function ask(question, value = "") {
  const dialog = /** @type {HTMLDialogElement} */ (byId("question"));
  const input = /** @type {HTMLInputElement} */ (byId("answer"));
  byId("asking").textContent = question;
  input.value = value;
  dialog.showModal();
  input.select();
  return new Promise((resolve) => {
    dialog.onsubmit = (event) => {
      event.preventDefault(); // It would close the dialog only later, when that may hold the next question.
      dialog.close();
      resolve(input.value.trim());
    };
    dialog.oncancel = () => resolve("");
  });
}
