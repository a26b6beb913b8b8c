import { byId, html, token } from "./dom.js";

const input = /** @type {HTMLInputElement} */ (byId("file"));

/** @param {string} route @param {File} file */
async function post(route, file) {
  const response = await fetch(route, { method: "POST", body: file, headers: { Authorization: `Bearer ${token}` } });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

/** @param {File | undefined} file */
async function show(file) {
  if (!file) return;
  byId("alert").textContent = "";
  byId("result").replaceChildren(html("p", {}, "Predicting…"));
  try {
    const prediction = await (await post("predict", file)).json();
    const drawing = html("img", { alt: file.name, src: URL.createObjectURL(await (await post("draw", file)).blob()) });
    byId("result").replaceChildren(drawing, html("pre", {}, JSON.stringify(prediction)));
  } catch (error) {
    byId("result").replaceChildren();
    byId("alert").textContent = /** @type {Error} */ (error).message;
  }
}

byId("description").setAttribute("href", `openapi.json${location.search}`);
input.addEventListener("change", () => show(input.files?.[0]));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  show(event.dataTransfer?.files[0]);
});
