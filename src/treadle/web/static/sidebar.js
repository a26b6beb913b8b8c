// The counts, the classes and the score.

/** @import { Page, Status, View } from "./types" */
import { byId, html, svg } from "./dom.js";

export const DIGITS = [..."1234567890"];
const PLOT = { left: 28, right: 220, top: 6, bottom: 92 };

/** @param {Page} page @param {View | undefined} view */
export function showStatus(page, view) {
  const { status } = page;
  byId("folder").textContent = status.folder;
  byId("count").textContent = `${status.done.toLocaleString()} of ${status.total.toLocaleString()} labelled`;
  byId("bar").setAttribute("value", String(status.done / Math.max(1, status.total)));
  byId("names").replaceChildren(...status.classes.map(({ name }) => html("option", { value: name })));
  showClasses(page, view);
  showScore(status);
  const computing = `Looking at the pictures: ${status.described.toLocaleString()} so far.`;
  const notes = status.described < status.total && !status.notes.length ? [computing] : status.notes;
  byId("notes").replaceChildren(...notes.map((note) => html("p", {}, note)));
}

/** @param {Page} page @param {View | undefined} view */
function showClasses(page, view) {
  const buttons = page.status.classes.map(({ name, count, wanted }, place) => {
    const kind = name === view?.currentClass?.() ? "class current" : "class";
    const key = place < DIGITS.length ? html("kbd", {}, DIGITS[place]) : "";
    const counted = html("small", {}, wanted ? `${count}, needs more` : String(count));
    const attributes = { class: kind, title: name, "--colour": page.colour(name) };
    const button = html("button", attributes, key, html("span", {}, name), counted);
    button.addEventListener("click", (event) => view?.assign?.(name, event.shiftKey));
    return button;
  });
  byId("classes").replaceChildren(...(buttons.length ? buttons : [html("p", {}, "None yet. Press N to add some.")]));
}

/** @param {Status} status */
function showScore({ curve, metric, advice }) {
  const last = curve.at(-1);
  byId("score").textContent = last ? `Score: ${metric} ${last.score.toFixed(2)}` : "Score";
  const interval = last && `Likely ${last.low.toFixed(2)} to ${last.high.toFixed(2)}, by ${last.judged} pictures. `;
  byId("advice").textContent = (interval ?? "") + advice;
  byId("curve").style.display = last ? "" : "none";
  if (!last) return;

  const floor = Math.min(0.8, Math.floor(Math.min(...curve.map((point) => point.low)) * 10) / 10);
  const x = (/** @type {number} */ labels) => PLOT.left + ((PLOT.right - PLOT.left) * labels) / last.labels;
  const y = (/** @type {number} */ score) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (score - floor)) / (1 - floor);
  const along = (/** @type {"score" | "low" | "high"} */ name) => curve.map((at) => `${x(at.labels)},${y(at[name])}`);
  byId("curve").replaceChildren(
    svg("path", { class: "axis", d: `M${PLOT.left},${PLOT.top}V${PLOT.bottom}H${PLOT.right}` }),
    svg("polygon", { class: "band", points: [...along("high"), ...along("low").reverse()].join(" ") }),
    svg("polyline", { class: "line", points: along("score").join(" ") }),
    ...curve.map((point) => svg("circle", { cx: x(point.labels), cy: y(point.score), r: 2.5 })),
    ...[floor, 1].map((score) => svg("text", { x: 6, y: y(score) + 4 }, score.toFixed(1))),
    svg("text", { x: PLOT.right, y: 106, "text-anchor": "end" }, `${last.labels} labels`),
  );
}
