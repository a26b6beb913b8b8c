// The screens that only ask or tell: an audit's finding, and the end.

/** @import { Page, Picture, Screen, View } from "./types" */
import { Canvas } from "./canvas.js";
import { html } from "./dom.js";

/** @param {Page} page @param {Screen} screen @returns {View} */
export function findingView(page, screen) {
  const { key, question, box } = /** @type {NonNullable<Screen["finding"]>} */ (screen.finding);

  /** @param {Picture} picture @param {number} place */
  function figure(picture, place) {
    const canvas = new Canvas(picture, () => {
      const shapes = (picture.label?.shapes ?? []).map((shape) => canvas.draw(shape, page.colour(shape.label)));
      const doubted =
        box && place === 0 ? [canvas.draw({ label: "", box, proposed: true }, "#ff2d55", "selected")] : [];
      canvas.marks.replaceChildren(...shapes, ...doubted);
    });
    if (box) canvas.show(box, 1);
    const caption = `${place ? "The one that stays: " : ""}${picture.name}`;
    return html("figure", {}, canvas.element, html("figcaption", {}, caption));
  }

  return {
    title: question,
    hint: "An audit found this, and it can be wrong.",
    element: html("div", { class: "pair" }, ...screen.pictures.map(figure)),
    commands: [
      { keys: ["y"], title: "Yes", run: () => page.settle(key, true) },
      { keys: ["n"], title: "No, leave it", run: () => page.settle(key, false) },
      { keys: ["e"], title: "Edit it", run: () => page.edit(screen.pictures[0]) },
    ],
  };
}

/** @param {Page} page @param {boolean} isEarly whether pictures are still waiting @returns {View} */
export function endView(page, isEarly) {
  const { command, copies, skipped, done } = page.status;
  const lines = [html("p", {}, "Your labels are saved. To train a model on them, run:"), html("pre", {}, command)];
  if (copies) lines.push(html("p", {}, `${copies} near copies were left out, since they would teach little.`));
  return {
    title: isEarly ? `${done} pictures are labelled` : "There is nothing more to label",
    hint: "You can close this page. The same command brings you back.",
    element: html("div", {}, ...lines),
    commands: [
      ...(isEarly ? [{ keys: ["Enter"], title: "Go on labelling", run: () => page.advance() }] : []),
      ...(copies ? [{ keys: ["o"], title: "Label the copies too", run: () => page.open("copies") }] : []),
      ...(skipped ? [{ keys: ["s"], title: `Show the ${skipped} skipped`, run: () => page.open("skipped") }] : []),
    ],
  };
}
