// One picture and its objects. Every change is saved at once, as a draft until the picture is done.

/** @import { Box, Click, Label, Page, Point, Screen, Shape, View } from "./types" */
import { boxAround, Canvas, cornersOf } from "./canvas.js";
import { svg } from "./dom.js";
import { request } from "./server.js";
import { handlesOf, moved, withCorner, withPolygons } from "./shapes.js";

// In the screen's pixels.
const LEAST_DRAG = 4;
const HANDLE = 4.5;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const HINTS = {
  boxes: "Drag to draw a box. Click one to move or resize it. The wheel zooms, and the right button pans.",
  outliner: "Click an object, or drag a box around it. Shift-click adds to the outline, and Alt-click takes away.",
  polygons: "Click an object's corners, then press Enter. Double-click adds a corner, and Alt-click removes one.",
};

/** The class of the next object. It lasts from picture to picture. */
let currentClass = "";

class Editor {
  /** @type {Shape[]} */ shapes = [];
  /** @type {Point[] | undefined} The corners of an outline that is being drawn. */ corners;
  /** @type {{ clicks: Click[], box?: Box } | undefined} What the selected outline was made from. */ prompt;
  /** @type {Shape | undefined} */ preview;
  selected = -1;
  isClosed = false;

  /** @param {Page} page @param {Screen} screen */
  constructor(page, screen) {
    this.page = page;
    this.picture = screen.pictures[0];
    this.isDone = this.picture.label?.state === "done";
    this.shapes = this.picture.label?.shapes ?? [];
    this.drawsPolygons = page.status.task === "instance";
    this.canvas = new Canvas(this.picture, () => this.draw());
    const { element } = this.canvas;
    element.addEventListener("pointerdown", (event) => this.press(event));
    element.addEventListener("dblclick", (event) => this.addCorner(event));
    element.addEventListener("contextmenu", (event) => event.preventDefault());
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.canvas.zoom(Math.exp(-event.deltaY / 400), this.canvas.pointAt(event));
    });
    this.isWaiting = !this.isDone && !this.shapes.length && !this.picture.scores;
    if (this.isWaiting) this.propose();
  }

  async propose() {
    const proposals = await request("shapes", { row: this.picture.row }).catch(() => []);
    // Whoever has begun to draw has no use for boxes that appear under their hand.
    if (!this.shapes.length) this.shapes = proposals;
    this.isWaiting = false;
    this.draw();
  }

  get label() {
    const names = this.page.status.classes.map(({ name }) => name);
    return this.shapes[this.selected]?.label ?? (names.includes(currentClass) ? currentClass : names[0]);
  }

  draw() {
    const { canvas, page } = this;
    const dot = (/** @type {Point} */ [cx, cy], /** @type {Record<string, string | number>} */ more) =>
      svg("circle", { cx, cy, r: HANDLE * canvas.unit, ...more });
    const area = (/** @type {Shape} */ { box }) => (box[2] - box[0]) * (box[3] - box[1]);
    // Small ones lie on top, or they could not be clicked.
    const drawn = [...this.shapes.entries()].sort(([, first], [, second]) => area(second) - area(first));
    const groups = drawn.map(([place, shape]) => {
      const group = canvas.draw(shape, page.colour(shape.label), place === this.selected ? "selected" : "");
      group.firstElementChild?.setAttribute("data-shape", String(place));
      return group;
    });
    const handles = this.selected < 0 ? [] : handlesOf(this.shapes[this.selected]);
    const radius = HANDLE * canvas.unit * (handles.length > 8 ? 0.6 : 1);
    const outline = this.corners?.length && withPolygons({ label: "", box: [0, 0, 0, 0] }, [this.corners.flat()]);
    canvas.marks.replaceChildren(
      ...groups,
      ...[this.preview, outline].flatMap((shape) => (shape ? [canvas.draw(shape, page.colour(this.label))] : [])),
      ...(this.corners ?? []).map((at) => dot(at, { class: "handle" })),
      ...handles.map(({ at }, place) => dot(at, { class: "handle", "data-handle": place, r: radius })),
      ...(this.prompt?.clicks ?? []).map(([x, y, isOn]) =>
        dot([x, y], { class: "click", fill: isOn ? "green" : "red" }),
      ),
    );
    canvas.element.dataset.waiting = String(this.isWaiting);
  }

  /** @param {number} place */
  select(place) {
    this.selected = place;
    this.prompt = undefined;
    this.draw();
    this.page.refresh();
  }

  /** @param {Shape[]} shapes */
  commit(shapes) {
    this.shapes = shapes;
    this.save(this.isDone ? "done" : "draft");
    this.draw();
  }

  /** @param {Label["state"]} state */
  save(state) {
    this.picture.label = { state, shapes: this.shapes };
    this.page.save({ [this.picture.row]: this.picture.label });
  }

  /** @param {Shape} shape */
  add(shape) {
    this.selected = this.shapes.length;
    this.commit([...this.shapes, shape]);
  }

  /** @param {PointerEvent} event */
  press(event) {
    const { canvas } = this;
    const start = canvas.pointAt(event);
    const { shape, handle } = /** @type {SVGElement} */ (event.target).dataset;
    if (event.button !== 0) return this.drag(event, ([x, y]) => canvas.pan(start[0] - x, start[1] - y));
    if (this.corners) return this.drag(event, undefined, () => this.placeCorner(start));
    if (handle) return this.dragHandle(event, Number(handle));
    if ((event.shiftKey || event.altKey) && this.selected >= 0 && this.page.status.outlines)
      return this.refine([...canvas.within(start), event.shiftKey]);
    const original = this.shapes[this.selected];
    if (Number(shape) === this.selected)
      return this.reshape(event, ([x, y]) => moved(original, [x - start[0], y - start[1]], canvas.size));
    this.dragBox(event, () => (shape ? this.select(Number(shape)) : this.clickBackground(start)));
  }

  /**
   * Follow the pointer until it is let go.
   * @param {PointerEvent} first @param {(point: Point) => void} [move] @param {(hasMoved: boolean) => void} [end]
   */
  drag(first, move, end) {
    const listening = new AbortController();
    let hasMoved = false;
    const follow = (/** @type {PointerEvent} */ event) => {
      hasMoved ||= Math.hypot(event.clientX - first.clientX, event.clientY - first.clientY) >= LEAST_DRAG;
      if (hasMoved) move?.(this.canvas.pointAt(event));
    };
    const finish = () => {
      listening.abort();
      end?.(hasMoved);
    };
    addEventListener("pointermove", follow, { signal: listening.signal });
    addEventListener("pointerup", finish, { signal: listening.signal });
  }

  /** @param {PointerEvent} event @param {(point: Point) => Shape} changed */
  reshape(event, changed) {
    const [place, before] = [this.selected, this.shapes];
    const move = (/** @type {Point} */ point) => {
      const shape = changed(point);
      if (this.hasArea(shape.box)) this.shapes = before.with(place, shape);
      this.draw();
    };
    this.drag(event, move, (hasMoved) => hasMoved && this.commit(this.shapes));
  }

  /** @param {PointerEvent} event @param {number} number */
  dragHandle(event, number) {
    const handle = handlesOf(this.shapes[this.selected])[number];
    if (event.altKey && handle.without) this.commit(this.shapes.with(this.selected, handle.without()));
    else this.reshape(event, (point) => handle.dragTo(this.canvas.within(point)));
  }

  /** @param {PointerEvent} event @param {() => void} click */
  dragBox(event, click) {
    const start = this.canvas.within(this.canvas.pointAt(event));
    const move = (/** @type {Point} */ point) => {
      this.preview = { label: "", box: boxAround([start, this.canvas.within(point)]) };
      this.draw();
    };
    this.drag(event, move, (hasMoved) => {
      const box = this.preview?.box;
      this.preview = undefined;
      this.draw();
      if (!hasMoved) click();
      else if (box && this.hasArea(box)) this.create({ clicks: [], box });
    });
  }

  /** @param {Box} box */
  hasArea([left, top, right, bottom]) {
    return Math.min(right - left, bottom - top) >= 2 * this.canvas.unit;
  }

  /** @param {Point} point */
  clickBackground(point) {
    this.select(-1);
    if (this.page.status.outlines) this.create({ clicks: [[...this.canvas.within(point), true]] });
    else if (this.drawsPolygons) this.placeCorner(point);
  }

  /** @param {{ clicks: Click[], box?: Box }} prompt */
  async create(prompt) {
    this.select(-1);
    const label = this.label;
    if (!label) return this.page.say("Press N to name a class first.");
    if (this.page.status.outlines) {
      const found = await this.outline(prompt);
      this.prompt = found && prompt;
      if (found) this.add({ ...found, label });
    } else if (prompt.box) {
      this.add({ label, box: prompt.box, polygons: this.drawsPolygons ? [cornersOf(prompt.box).flat()] : [] });
    }
  }

  /** @param {Click} click */
  async refine(click) {
    const shape = this.shapes[this.selected];
    const { clicks, box } = this.prompt ?? { clicks: [], box: shape.box };
    const prompt = { clicks: [...clicks, click], box };
    const found = await this.outline(prompt);
    if (!found || !this.shapes.includes(shape)) return;
    this.prompt = prompt;
    this.commit(this.shapes.with(this.shapes.indexOf(shape), { ...found, label: shape.label }));
  }

  /** @param {object} prompt @returns {Promise<Shape | undefined>} */
  async outline(prompt) {
    this.page.say("Outlining…");
    try {
      const found = await request("outline", { row: this.picture.row, ...prompt });
      this.page.say(found ? "" : "Found no object there. Try a box, or press P for a polygon.");
      return found && !this.isClosed && this.canvas.element.isConnected ? found : undefined;
    } catch (error) {
      this.page.say(/** @type {Error} */ (error).message);
    }
  }

  /** @param {Point} point */
  placeCorner(point) {
    const [first] = this.corners ?? [];
    const closes = first && Math.hypot(point[0] - first[0], point[1] - first[1]) < 2 * HANDLE * this.canvas.unit;
    if (closes) return this.closePolygon();
    this.corners = [...(this.corners ?? []), this.canvas.within(point)];
    this.draw();
  }

  closePolygon() {
    const corners = this.corners ?? [];
    if (!this.label) return this.page.say("Press N to name a class first.");
    this.corners = undefined;
    const shape = withPolygons({ label: this.label, box: [0, 0, 0, 0] }, [corners.flat()]);
    if (corners.length > 2 && this.hasArea(shape.box)) this.add(shape);
    this.draw();
  }

  beginPolygon() {
    this.select(-1);
    this.corners = [];
    this.page.say("Click the corners, then press Enter.");
  }

  /** @param {MouseEvent} event */
  addCorner(event) {
    const shape = this.shapes[this.selected];
    if (!shape?.polygons?.length) return;
    this.commit(this.shapes.with(this.selected, withCorner(shape, this.canvas.within(this.canvas.pointAt(event)))));
  }

  remove() {
    const place = this.selected;
    if (this.corners) this.corners.pop();
    this.select(-1);
    if (place >= 0) this.commit(this.shapes.toSpliced(place, 1));
  }

  /** Move the selected object, resize it with Shift, or else pan. @param {number[]} direction */
  nudge([across, down], resizes = false) {
    const { canvas } = this;
    const shape = this.shapes[this.selected];
    if (!shape) return canvas.pan((across * canvas.view.width) / 10, (down * canvas.view.height) / 10);
    /** @type {Point} */
    const step = [across * 2 * canvas.unit, down * 2 * canvas.unit];
    const corner = canvas.within([shape.box[2] + step[0], shape.box[3] + step[1]]);
    const resized = resizes && !shape.polygons?.length && handlesOf(shape).at(-1)?.dragTo(corner);
    const changed = resized || moved(shape, step, canvas.size);
    if (this.hasArea(changed.box)) this.commit(this.shapes.with(this.selected, changed));
  }

  /** Put a new object in the middle of the view, for people who use no pointer. */
  addInTheMiddle() {
    const { x, y, width, height } = this.canvas.view;
    const at = (/** @type {number} */ share) => this.canvas.within([x + share * width, y + share * height]);
    this.create({ clicks: [], box: boxAround([at(0.4), at(0.6)]) });
  }

  accept() {
    if (this.corners) return this.closePolygon();
    if (this.shapes.length || this.isDone) return this.finish("done");
    this.page.say(this.isWaiting ? "The proposals are on their way." : "Draw its objects, or press E if it has none.");
  }

  /** @param {Label["state"]} state */
  finish(state, shapes = this.shapes) {
    this.isClosed = true;
    this.shapes = shapes.map((shape) => ({ ...shape, proposed: shape.proposed && state !== "done" }));
    this.save(state);
    this.draw();
    this.page.advance();
  }

  /** @param {string} name */
  assign(name, many = false) {
    currentClass = name;
    const isMeant = (/** @type {number} */ place) => many || place === this.selected;
    const shapes = this.shapes.map((shape, place) =>
      isMeant(place) ? { ...shape, label: name, proposed: false } : shape,
    );
    if (this.shapes.some((_, place) => isMeant(place))) this.commit(shapes);
    this.page.refresh();
  }
}

/** @param {Page} page @param {Screen} screen @returns {View} */
export function editorView(page, screen) {
  const editor = new Editor(page, screen);
  const { canvas, picture, drawsPolygons } = editor;
  const cycle = (/** @type {number} */ step) => {
    const places = editor.shapes.length + 1;
    editor.select(((editor.selected + 1 + step + places) % places) - 1);
  };
  const cancel = () => {
    editor.corners = undefined;
    editor.select(-1);
  };
  const showWhole = () => {
    canvas.show([0, 0, ...picture.size]);
    editor.draw();
  };
  const task = picture.scores ? "Mark every object without help, to score the model" : "Mark every object";
  return {
    title: `${editor.isDone ? "Labelled" : task}: ${picture.name}`,
    hint: HINTS[page.status.outlines ? "outliner" : drawsPolygons ? "polygons" : "boxes"],
    element: canvas.element,
    commands: [
      { keys: ["Enter"], title: "Done", run: () => editor.accept() },
      { keys: ["e"], title: "Empty", run: () => editor.finish("done", []) },
      { keys: ["s"], title: "Skip", run: () => editor.finish("skipped") },
      { keys: ["x"], title: "Unusable", run: () => editor.finish("unusable") },
      { keys: ["Tab"], title: "Select", run: (event) => cycle(event?.shiftKey ? -1 : 1) },
      { keys: ["Delete", "Backspace", "d"], title: "Delete", run: () => editor.remove() },
      { keys: ["b"], title: "Box", run: () => editor.addInTheMiddle() },
      ...(drawsPolygons ? [{ keys: ["p"], title: "Polygon", run: () => editor.beginPolygon() }] : []),
      { keys: ["+", "="], title: "Zoom", run: () => canvas.zoom(1.5) },
      { keys: ["-"], run: () => canvas.zoom(1 / 1.5) },
      { keys: ["f"], title: "Fit", run: showWhole },
      { keys: ["Escape"], run: cancel },
      ...Object.entries(ARROWS).map(([key, direction]) => ({
        keys: [key],
        run: (/** @type {KeyboardEvent | undefined} */ event) => editor.nudge(direction, event?.shiftKey),
      })),
    ],
    assign: (name, many) => editor.assign(name, many),
    currentClass: () => editor.label,
  };
}
