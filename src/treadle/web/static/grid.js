// A grid of pictures, each with one class.

/** @import { Label, Page, Picture, Screen, View } from "./types" */
import { html } from "./dom.js";
import { pictureAddress } from "./server.js";

const CORRECTING = "Point at a picture and press its class's digit, or click it for the next likeliest.";
const RUNS = "Shift and a digit also labels the like ones before it.";
const TITLES = {
  teach: "Are these right?",
  validate: "Label these without help, so that they can score the model",
  copies: "Near copies of labelled pictures",
  skipped: "Skipped pictures",
  review: "Labelled pictures, the latest first",
};
const CAPTION_HEIGHT = 28;

/** @param {Page} page @param {Screen} screen @returns {View} */
export function gridView(page, screen) {
  const pictures = byProposal(screen.pictures);
  const element = html("div", { class: "grid", "--tile": `${tileSide(pictures.length)}px` });
  const tiles = pictures.map(makeTile);
  let cursor = 0;
  /** @type {HTMLElement | undefined} */
  let zoomed;

  /** @param {Picture} picture @param {number} place */
  function makeTile(picture, place) {
    const image = html("img", { src: pictureAddress(picture.row, true), alt: picture.name, draggable: "false" });
    const tile = html("figure", { title: picture.name }, image, html("figcaption"));
    tile.addEventListener("pointermove", (event) => (event.movementX || event.movementY) && moveTo(place, false));
    tile.addEventListener("click", () => {
      moveTo(place, false);
      takeNextLikeliest(picture);
    });
    return tile;
  }

  function draw() {
    for (const [place, picture] of pictures.entries()) {
      const state = picture.label?.state;
      const name = shownClass(picture);
      const caption = /** @type {HTMLElement} */ (tiles[place].lastChild);
      tiles[place].className = `tile ${state ?? ""} ${place === cursor ? "cursor" : ""}`;
      caption.style.setProperty("--colour", name ? page.colour(name) : "");
      caption.textContent = name ?? state ?? "?";
    }
    zoomed?.setAttribute("src", pictureAddress(pictures[cursor].row));
  }

  /** @param {number} place */
  function moveTo(place, scrolls = true) {
    cursor = Math.max(0, Math.min(pictures.length - 1, place));
    if (scrolls) tiles[cursor].scrollIntoView({ block: "nearest" });
    draw();
  }

  /** @param {Picture[]} some @param {(picture: Picture) => Label} labelOf */
  function label(some, labelOf) {
    for (const picture of some) picture.label = labelOf(picture);
    if (some.length) page.save(Object.fromEntries(some.map((picture) => [picture.row, labelOf(picture)])));
    draw();
  }

  /** @param {Picture} picture */
  function takeNextLikeliest(picture) {
    const names = [...new Set([...picture.choices, ...page.status.classes.map(({ name }) => name)])];
    const name = names[(names.indexOf(shownClass(picture) ?? "") + 1) % names.length];
    if (name) label([picture], () => ({ state: "done", label: name }));
  }

  /** @param {"skipped" | "unusable"} state */
  function setAside(state) {
    label([pictures[cursor]], () => ({ state }));
    moveTo(cursor + 1);
  }

  function acceptAll() {
    const open = pictures.filter((picture) => !picture.label);
    const proposed = open.filter((picture) => picture.choices.length);
    label(proposed, (picture) => ({ state: "done", label: picture.choices[0] }));
    if (open.length === proposed.length || open.length < pictures.length) return page.advance();
    page.say("Give these a class with its digit, or skip them with S.");
  }

  function toggleZoom() {
    zoomed?.remove();
    zoomed = zoomed ? undefined : element.appendChild(html("img", { class: "zoomed", alt: "" }));
    draw();
  }

  const columns = () => getComputedStyle(element).gridTemplateColumns.split(" ").length;
  const proposes = pictures.some((picture) => !picture.label && picture.choices.length);
  const isFirst = screen.stage === "teach" && !proposes;
  element.append(...tiles);
  draw();
  return {
    title: isFirst ? "Give each picture its class" : TITLES[/** @type {keyof typeof TITLES} */ (screen.stage)],
    hint: `${proposes ? CORRECTING : "Point at a picture and press its class's digit."} ${RUNS}`,
    element,
    commands: [
      { keys: ["Enter"], title: proposes ? "Accept all" : "Go on", run: acceptAll },
      { keys: ["s"], title: "Skip", run: () => setAside("skipped") },
      { keys: ["x"], title: "Unusable", run: () => setAside("unusable") },
      { keys: [" "], title: "Enlarge", run: toggleZoom },
      { keys: ["ArrowLeft"], run: () => moveTo(cursor - 1) },
      { keys: ["ArrowRight"], run: () => moveTo(cursor + 1) },
      { keys: ["ArrowUp"], run: () => moveTo(cursor - columns()) },
      { keys: ["ArrowDown"], run: () => moveTo(cursor + columns()) },
      { keys: ["Home"], run: () => moveTo(0) },
      { keys: ["End"], run: () => moveTo(pictures.length) },
    ],
    assign(name, many) {
      const endsRun = (/** @type {Picture} */ other) => other.label || other.choices[0] !== pictures[cursor].choices[0];
      const first = many ? pictures.slice(0, cursor).findLastIndex(endsRun) + 1 : cursor;
      label(pictures.slice(first, cursor + 1), () => ({ state: "done", label: name }));
      moveTo(cursor + 1);
    },
    currentClass: () => shownClass(pictures[cursor]),
  };
}

/** @param {Picture} picture */
function shownClass(picture) {
  return picture.label ? picture.label.label || undefined : picture.choices[0];
}

/** Put pictures with one proposal together. They come in order of likeness, which stays. @param {Picture[]} pictures */
function byProposal(pictures) {
  const names = pictures.map((picture) => picture.choices[0]);
  return pictures.toSorted((first, second) => names.indexOf(first.choices[0]) - names.indexOf(second.choices[0]));
}

/** Find the largest tiles that all fit without scrolling. @param {number} tiles */
function tileSide(tiles) {
  const [width, height] = [innerWidth - 300, innerHeight - 150];
  let columns = 4;
  while (Math.ceil(tiles / columns) * (width / columns + CAPTION_HEIGHT - 6) > height && width / columns > 84)
    columns++;
  return Math.floor(width / columns) - 8;
}
