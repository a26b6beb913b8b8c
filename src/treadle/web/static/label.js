// The labelling page: which screen is shown, and the keys that all screens share.

/** @import { Command, Page, Screen, View } from "./types" */
import { ask, byId, html } from "./dom.js";
import { editorView } from "./editor.js";
import { gridView } from "./grid.js";
import { endView, findingView } from "./screens.js";
import { act, pictureAddress, request, settled } from "./server.js";
import { DIGITS, showStatus } from "./sidebar.js";

const STATUS_MILLISECONDS = 2000;
const GOLDEN_ANGLE = 137.5;
const KEY_NAMES = /** @type {Record<string, string>} */ ({ " ": "Space", Delete: "Del" });

/** @type {Screen} */ let screen;
/** @type {View | undefined} */ let view;
/** @type {Screen[]} The screens before this one, to which undo may go back. */ const earlier = [];
/** @type {{ stage?: string, start?: number }} The list that is being gone through, if any. */ let listing = {};
let isLoading = false;

/** @type {Page} */
const page = {
  status: await request("status"),
  save: (labels) => perform("label", { labels }),
  settle(key, accepts) {
    perform("settle", { key, accepts });
    page.advance();
  },
  advance() {
    const { stage, start = 0 } = listing;
    const stay = screen.pictures.filter(({ label }) => stage === "review" || label?.state === stage);
    load({ stage, start: start + stay.length });
  },
  open: (stage) => load({ stage }),
  edit: (picture) => show({ ...screen, stage: "review", pictures: [picture] }),
  colour(name) {
    const place = page.status.classes.findIndex((entry) => entry.name === name);
    return place < 0 ? "#ffe14d" : `hsl(${(200 + place * GOLDEN_ANGLE) % 360} 85% 68%)`;
  },
  say(message) {
    byId("alert").textContent = message;
  },
  refresh: () => showStatus(page, view),
};

/** @type {Command[]} */
const SHARED = [
  { keys: ["z"], title: "Undo", run: undo },
  { keys: ["n"], title: "New class", run: addClasses },
  { keys: ["r"], title: "Rename or merge", run: renameClass },
  { keys: ["c"], run: chooseClass },
  { keys: ["l"], title: "Look back", run: () => load(listing.stage === "review" ? {} : { stage: "review" }) },
  { keys: ["q"], title: "Finish", run: () => showEnd(true) },
];

/** Store an action. If it is refused, show how things really stand. @param {string} route @param {object} body */
async function perform(route, body) {
  try {
    await act(route, { seen: screen.revision, ...body });
    await updateStatus();
  } catch (error) {
    await load(listing);
    page.say(/** @type {Error} */ (error).message);
  }
}

async function updateStatus() {
  const status = await request("status").catch(() => page.status);
  const hasChanged = JSON.stringify(status) !== JSON.stringify(page.status);
  page.status = status;
  if (hasChanged) page.refresh();
}

/** Run something that replaces the screen. Keys meant for the old one are dropped. @param {() => Promise<void>} work */
async function exclusively(work) {
  isLoading = true;
  document.body.setAttribute("aria-busy", "true");
  try {
    await work();
  } catch (error) {
    page.say(/** @type {Error} */ (error).message);
  }
  isLoading = false;
  document.body.setAttribute("aria-busy", "false");
}

/** @param {typeof listing} wanted */
function load(wanted) {
  return exclusively(async () => {
    await settled();
    /** @type {Screen} */
    let next = await request("screen", wanted);
    listing = next.pictures.length ? wanted : {};
    if (wanted.stage && !next.pictures.length) next = await request("screen");
    if (next.stage === "end" || next.pictures.some(usesUnknownClass)) await updateStatus();
    if (screen) earlier.push(screen);
    show(next);
    for (const row of next.ahead) new Image().src = pictureAddress(row);
  });
}

/** @param {Screen["pictures"][number]} picture */
function usesUnknownClass({ choices }) {
  return choices.some((name) => !page.status.classes.some((entry) => entry.name === name));
}

/** @param {Screen} next */
function show(next) {
  screen = next;
  if (next.stage === "end") return showEnd(false);
  const makeView = next.stage === "finding" ? findingView : page.status.task === "classify" ? gridView : editorView;
  mount(makeView(page, next));
}

/** @param {boolean} isEarly */
function showEnd(isEarly) {
  listing = {};
  mount(endView(page, isEarly));
}

/** @param {View} next */
function mount(next) {
  view = next;
  byId("title").textContent = view.title;
  byId("hint").textContent = view.hint;
  byId("view").replaceChildren(view.element);
  byId("keys").replaceChildren(...commands().flatMap((command) => (command.title ? [button(command)] : [])));
  page.say("");
  page.refresh();
}

function commands() {
  const own = view?.commands ?? [];
  return [...own, ...SHARED.filter(({ keys }) => !own.some((command) => command.keys.includes(keys[0])))];
}

/** @param {Command} command */
function button({ keys: [key], title = "", run }) {
  const element = html(
    "button",
    {},
    html("kbd", {}, KEY_NAMES[key] ?? key[0].toUpperCase() + key.slice(1)),
    ` ${title}`,
  );
  element.addEventListener("click", () => isLoading || run());
  return element;
}

function undo() {
  return exclusively(async () => {
    /** @type {Screen | null} */
    const undone = await act("undo", {});
    if (!undone) return page.say("There is nothing to undo.");
    await updateStatus();
    const labels = new Map(undone.pictures.map(({ row, label }) => [row, label]));
    const has = (/** @type {Screen} */ { pictures }) => pictures.filter(({ row }) => labels.has(row)).length;
    const home = [screen, ...earlier.toReversed()].find((candidate) => labels.size && has(candidate) === labels.size);
    for (const picture of home?.pictures ?? []) {
      if (labels.has(picture.row)) picture.label = labels.get(picture.row) ?? null;
    }
    const isFresh = !labels.size || (!home && undone.pictures.every(({ label }) => label?.state === "done"));
    show(isFresh ? await request("screen", listing) : { ...(home ?? undone), revision: undone.revision });
    page.say("Undone.");
  });
}

async function addClasses() {
  const name = await ask("Name the classes that you need, with commas between them. You can add more later.");
  if (name) await perform("class", { name });
}

async function renameClass() {
  const old = await ask("Which class?", view?.currentClass?.());
  const name = old && (await ask(`Rename ${old} to what? The name of another class merges the two.`, old));
  if (!name || name === old) return;
  await exclusively(() => perform("class", { old, name }));
  if (!byId("alert").textContent) await load(listing);
}

async function chooseClass() {
  const name = await ask("Which class? A new name adds one.");
  if (name) view?.assign?.(name, false);
}

addEventListener("keydown", (event) => {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const isBrowsers = (event.ctrlKey || event.metaKey || event.altKey) && key !== "z";
  if (isBrowsers || document.querySelector("dialog[open]")) return;
  // By its place on the keyboard, since Shift makes a digit another sign.
  const named = page.status.classes[DIGITS.indexOf(event.code.replace(/^(Digit|Numpad)/, ""))];
  const command = commands().find(({ keys }) => keys.includes(key));
  if (!named && !command) return;
  event.preventDefault();
  // A held Enter would accept screens that nobody has seen.
  if (isLoading || (event.repeat && !key.startsWith("Arrow"))) return;
  page.say("");
  if (named) view?.assign?.(named.name, event.shiftKey);
  else command?.run(event);
});

await load({});
setInterval(updateStatus, STATUS_MILLISECONDS);
const isBlank = !page.status.classes.length && view?.assign;
if (isBlank && !page.status.hasModel) await addClasses();
