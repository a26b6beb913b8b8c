// Changing one shape. Each function returns a new one, which a person has touched and so is no longer a proposal.

/** @import { Box, Point, Shape } from "./types" */
import { boxAround, pointsOf } from "./canvas.js";

/** @typedef {{ at: Point, dragTo(point: Point): Shape, without?(): Shape }} Handle */

/** @param {Shape} shape @param {number[][]} polygons @returns {Shape} */
export function withPolygons(shape, polygons) {
  return { ...shape, polygons, box: boxAround(polygons.flatMap(pointsOf)), proposed: false };
}

/** Move a shape, as far as it stays within `size`. @param {Shape} shape @param {Point} by @param {Point} size */
export function moved(shape, by, size) {
  const step = by.map((wanted, axis) => Math.max(-shape.box[axis], Math.min(size[axis] - shape.box[axis + 2], wanted)));
  const shift = (/** @type {number[]} */ values) => values.map((value, place) => value + step[place % 2]);
  return {
    ...shape,
    box: /** @type {Box} */ (shift(shape.box)),
    polygons: shape.polygons?.map(shift),
    proposed: false,
  };
}

/** List where a shape can be dragged: a box's corners and sides, or an outline's corners. @param {Shape} shape */
export function handlesOf(shape) {
  return shape.polygons?.length ? cornerHandles(shape, shape.polygons) : boxHandles(shape);
}

/** @param {Shape} shape @returns {Handle[]} */
function boxHandles(shape) {
  const place = (/** @type {number | undefined} */ side, /** @type {number} */ axis) =>
    side === undefined ? (shape.box[axis] + shape.box[axis + 2]) / 2 : shape.box[side];
  const pairs = [0, undefined, 2].flatMap((across) => [1, undefined, 3].map((down) => [across, down]));
  return pairs
    .filter((sides) => sides.some((side) => side !== undefined))
    .map((sides) => ({
      at: [place(sides[0], 0), place(sides[1], 1)],
      dragTo(point) {
        const box = shape.box.map((value, side) => (sides.includes(side) ? point[side % 2] : value));
        return { ...shape, box: boxAround(pointsOf(box)), proposed: false };
      },
    }));
}

/** @param {Shape} shape @param {number[][]} polygons @returns {Handle[]} */
function cornerHandles(shape, polygons) {
  return polygons.flatMap((ring, number) =>
    pointsOf(ring).map((at, corner) => {
      const replaced = (/** @type {number[]} */ point) =>
        withPolygons(shape, polygons.with(number, ring.toSpliced(2 * corner, 2, ...point)));
      return { at, dragTo: replaced, without: ring.length > 6 ? () => replaced([]) : undefined };
    }),
  );
}

/** Add a corner on the edge that it lengthens least. @param {Shape} shape @param {Point} point */
export function withCorner(shape, point) {
  const polygons = shape.polygons ?? [];
  const length = (/** @type {Point} */ from, /** @type {Point} */ to) => Math.hypot(to[0] - from[0], to[1] - from[1]);
  const edges = polygons.flatMap((ring, number) =>
    pointsOf(ring).map((from, corner, all) => {
      const to = all[(corner + 1) % all.length];
      return { number, corner, detour: length(from, point) + length(point, to) - length(from, to) };
    }),
  );
  const [{ number, corner }] = edges.toSorted((first, second) => first.detour - second.detour);
  return withPolygons(shape, polygons.with(number, polygons[number].toSpliced(2 * corner + 2, 0, ...point)));
}
