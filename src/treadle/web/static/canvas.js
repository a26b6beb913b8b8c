// A picture that can be zoomed and moved, and shapes drawn on it. All coordinates are the picture's own pixels.

/** @import { Box, Picture, Point, Shape } from "./types" */
import { svg } from "./dom.js";
import { pictureAddress } from "./server.js";

const MARGIN = 0.03;
const MOST_ZOOM = 64;

export class Canvas {
  /** @param {Picture} picture @param {() => void} redraw is called when the scale may have changed */
  constructor(picture, redraw) {
    const [width, height] = picture.size;
    this.size = picture.size;
    this.redraw = redraw;
    this.marks = svg("g");
    const image = svg("image", { href: pictureAddress(picture.row), width, height, preserveAspectRatio: "none" });
    this.element = /** @type {SVGSVGElement} */ (svg("svg", { class: "canvas" }, image, this.marks));
    this.view = { x: 0, y: 0, width, height };
    this.show([0, 0, width, height]);
    new ResizeObserver(redraw).observe(this.element);
  }

  /** The picture's pixels in one of the screen's. */
  get unit() {
    return 1 / (this.element.getScreenCTM()?.a || 1);
  }

  /** @param {MouseEvent} event @returns {Point} */
  pointAt(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.element.getScreenCTM()?.inverse());
    return [x, y];
  }

  /** @param {Point} point @returns {Point} */
  within([x, y]) {
    return [Math.max(0, Math.min(this.size[0], x)), Math.max(0, Math.min(this.size[1], y))];
  }

  /** @param {Box} box */
  show([left, top, right, bottom], margin = MARGIN) {
    const room = margin * Math.max(right - left, bottom - top);
    this.view = { x: left - room, y: top - room, width: right - left + 2 * room, height: bottom - top + 2 * room };
    this.pan(0, 0);
  }

  /** @param {number} factor @param {Point} [around] */
  zoom(factor, around = [this.view.x + this.view.width / 2, this.view.y + this.view.height / 2]) {
    const { x, y, width, height } = this.view;
    const share = Math.max(this.size[0] / MOST_ZOOM, Math.min(2 * this.size[0], width / factor)) / width;
    this.view = { x, y, width: width * share, height: height * share };
    this.pan((around[0] - x) * (1 - share), (around[1] - y) * (1 - share));
    this.redraw();
  }

  /** @param {number} across @param {number} down */
  pan(across, down) {
    this.view.x += across;
    this.view.y += down;
    this.element.setAttribute("viewBox", `${this.view.x} ${this.view.y} ${this.view.width} ${this.view.height}`);
  }

  /** Draw a shape and its class. @param {Shape} shape @param {string} colour @param {string} kind */
  draw(shape, colour, kind = "") {
    const rings = shape.polygons?.length ? shape.polygons : [cornersOf(shape.box).flat()];
    const kinds = `shape ${kind} ${shape.polygons?.length ? "outline" : ""} ${shape.proposed ? "proposed" : ""}`;
    const [x, y] = [shape.box[0], Math.max(shape.box[1] - 4 * this.unit, this.view.y + 13 * this.unit)];
    return svg(
      "g",
      { "--colour": colour },
      svg("path", { class: kinds, d: rings.map((ring) => `M${ring.join(" ")}Z`).join("") }),
      svg("text", { x, y, "font-size": 13 * this.unit }, shape.label),
    );
  }
}

/** @param {Box} box @returns {Point[]} */
export function cornersOf([left, top, right, bottom]) {
  return [
    [left, top],
    [right, top],
    [right, bottom],
    [left, bottom],
  ];
}

/** @param {number[]} ring @returns {Point[]} */
export function pointsOf(ring) {
  return Array.from({ length: ring.length / 2 }, (_, place) => [ring[2 * place], ring[2 * place + 1]]);
}

/** @param {Point[]} points @returns {Box} */
export function boxAround(points) {
  const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}
