"""Predict with an exported model, without PyTorch or Treadle: predict_onnx.py MODEL.onnx PICTURE...

It prints a line of JSON for each picture, as `treadle predict --json` does. Copy the function for your model's job.
"""

import json
import math
import sys
from itertools import pairwise, product

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

BILINEAR = Image.Resampling.BILINEAR
FLAGS = ("unsure", "unfamiliar")


class Model:
    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        metadata = dict(self.session.get_modelmeta().custom_metadata_map)
        self.job = metadata.pop("job")
        self.spec = {name: json.loads(text) for name, text in metadata.items()}
        self.classes, self.size = self.spec["classes"], tuple(self.spec["preprocessing"]["size"])
        self.names = [output.name for output in self.session.get_outputs()]
        self.outputs = [name for name in self.names if name not in FLAGS]
        self.raised = []

    def thresholds(self, names, usual):
        """The least score of each class or tag, as training chose it."""
        return np.array([(self.spec.get("thresholds") or {}).get(name, usual) for name in names])

    def __call__(self, picture, padded_to=None):
        """The graph's outputs for one picture, which may be padded with grey on the right and below."""
        width, height = padded_to or picture.size
        images = np.full((1, 3, height, width), 0.5, np.float32)
        images[0, :, : picture.height, : picture.width] = np.asarray(picture, np.float32).transpose(2, 0, 1) / 255
        outputs = dict(zip(self.names, self.session.run(None, {"images": images}), strict=True))
        self.raised.append({name: outputs[name][0] for name in FLAGS if name in outputs})
        return [outputs[name][0] for name in self.outputs]

    def flags(self):
        """Each flag as most inputs since the last call had it. A picture in tiles is several inputs."""
        raised, self.raised = self.raised, []
        return {name: 2 * sum(own[name] for own in raised) > len(raised) for name in raised[0]}


def read(path, levels):
    """The picture upright and in RGB, on white where it is transparent. Greys of over 8 bits go between `levels`."""
    picture = ImageOps.exif_transpose(Image.open(path))
    if levels and picture.mode.startswith(("I", "F")):
        picture = Image.fromarray(np.interp(picture, levels, (0, 255)).round().astype(np.uint8))
    picture = picture.convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def scaled(size, scale):
    return tuple(max(1, round(side * scale)) for side in size)


def classify(model, picture):
    inputs, part = model.spec["preprocessing"], None
    if not inputs.get("whole"):  # A model from release 0.2.0 or before sees the centre.
        scale = inputs["central_share"] * min(np.divide(picture.size, model.size))
        left, top = np.maximum(0, (picture.size - np.multiply(model.size, scale)) / 2)
        part = left, top, picture.width - left, picture.height - top
    (probabilities,) = model(picture.resize(model.size, BILINEAR, part))
    return {"label": model.classes[probabilities.argmax()], "score": probabilities.max()}


def face(model, picture):
    return {"embedding": model(picture.resize(model.size, BILINEAR))[0]}


def multitask(model, picture):
    targets = {}
    for head, output in zip(model.spec["heads"], model(picture.resize(model.size, BILINEAR)), strict=True):
        name, labels = head["name"], np.array(head["labels"])
        if head["kind"] == "number":
            targets[name] = output
        elif head["kind"] == "class":
            targets[name] = labels[output.argmax()]
        else:
            targets[name] = labels[output >= model.thresholds([f"{name}/{tag}" for tag in labels], 0.5)]
    return {"targets": targets}


def detect(model, picture):
    """Also for `instance`, `pose` and `rotated`, whose objects have a mask, keypoints or corners too."""
    objects = in_tiles(model, picture) if model.spec.get("tile") else in_whole(model, picture)
    found = {name: [own[name] for own in objects] for name in model.outputs}
    found["labels"] = [model.classes[label] for label in found["labels"]]
    found |= {"angles": list(map(angle, found["corners"]))} if "corners" in found else {}
    return found | ({"masks": list(map(run_lengths, found["masks"]))} if "masks" in found else {})


def angle(corners):
    x, y = max(np.diff(corners[:3], axis=0), key=np.linalg.norm)
    return (math.degrees(math.atan2(y, x)) + 90) % 180 - 90


def in_whole(model, picture):
    fitted = scaled(picture.size, min(np.divide(model.size, picture.size)))
    shown = model.size if model.spec.get("stretches") else fitted
    return in_window(model, picture, (0, 0, *picture.size), shown)


def in_window(model, picture, window, shown):
    """The objects in a part of the picture, which the network sees at the size `shown`."""
    canvas = Image.new("RGB", model.size, (128, 128, 128))
    canvas.paste(picture.crop(window).resize(shown, BILINEAR))
    low, high = np.reshape(window, (2, 2))
    growth, least, objects = (high - low) / shown, model.thresholds(model.classes, 0.3), []
    for row in zip(*model(canvas), strict=True):
        own = dict(zip(model.outputs, row, strict=True))
        whole = own["boxes"].reshape(2, 2) * growth + low
        first, last = whole.clip(low, high)
        if own["scores"] >= least[own["labels"]] and (last > first).all():
            own["boxes"] = np.concatenate([first, last])
            if "keypoints" in own:
                own["keypoints"] = own["keypoints"] * (*growth, 1) + (*low, 0)
            if "corners" in own:
                own["corners"] = own["corners"] * growth + low
            if "masks" in own:
                own["masks"] = pasted(own["masks"], whole + (whole - whole[::-1]) / 8, low, high, picture.size)
                if any(is_repeat(own, better) for better in objects):
                    continue
                if len(points := np.argwhere(own["masks"].T)):
                    own["boxes"] = np.concatenate([points.min(0), points.max(0) + 1])
            objects.append(own)
    return objects


def is_repeat(own, other):
    ours, theirs = own["masks"], other["masks"]
    return own["labels"] == other["labels"] and (ours & theirs).sum() > 0.6 * (ours | theirs).sum()


def pasted(chances, corners, low, high, size):
    """A mask of the whole picture, from `chances` that stretch between `corners`, and count from `low` to `high`."""
    mask, inside = np.zeros(size[::-1], bool), corners.round().clip(low, high).astype(int)
    left, top, right, bottom = inside.ravel().tolist()
    if right > left and bottom > top:
        part = ((inside - corners[0]) / (corners[1] - corners[0]) * len(chances)).clip(0, len(chances))
        resized = Image.fromarray(chances).resize((right - left, bottom - top), BILINEAR, part.ravel().tolist())
        mask[top:bottom, left:right] = np.asarray(resized) > 0.5
    return mask


def run_lengths(mask):
    """COCO's compressed RLE: lengths down the columns, less the last but one, in five bits to a letter."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    lengths, text = np.diff(changes, prepend=0, append=mask.size).tolist(), ""
    for place, length in enumerate(lengths):
        rest, more = length - lengths[place - 2] if place > 2 else length, True
        while more:
            rest, bits = divmod(rest, 32)
            more = rest != (-1 if bits & 16 else 0)
            text += chr(48 + bits + 32 * more)
    return {"size": mask.shape, "counts": text}


def in_tiles(model, picture):
    tile = scaled(model.size, model.spec["tile"] / max(model.size))
    across, down = map(overlapping, picture.size, tile)
    shown = [
        max(1, round(own[0][1] * side / whole))
        for own, side, whole in zip((across, down), model.size, tile, strict=True)
    ]
    rows = [[in_window(model, picture, (x1, y1, x2, y2), shown) for x1, x2 in across] for y1, y2 in down]
    objects = stitched([stitched(row, across, 0) for row in rows], down, 1)
    return with_overview(model, picture, objects) if model.spec.get("overview") and len(across + down) > 2 else objects


def with_overview(model, picture, objects):
    """Objects that are large for a tile are also sought in the whole picture. Of two sights of one, the surer stays."""
    tile, shown = model.spec["tile"], scaled(picture.size, min(np.divide(model.size, picture.size)))

    def sides(own):
        return own["boxes"][2:] - own["boxes"][:2]

    def is_piece(own, whole):
        boxes = np.array([own["boxes"], whole["boxes"]])
        shared = (boxes[:, 2:].min(0) - boxes[:, :2].max(0)).clip(min=0).prod()
        return own["labels"] == whole["labels"] and sides(own).max() > tile / 4 and shared > 0.7 * sides(own).prod()

    large = [
        whole
        for whole in in_window(model, picture, (0, 0, *picture.size), shown)
        if sides(whole).max() > tile / 2
        and math.sqrt(sides(whole).prod()) * max(shown) / max(picture.size) >= 16
        and not any(is_piece(own, whole) and own["scores"] > whole["scores"] for own in objects)
    ]
    model.raised.pop()  # Only the tiles decide the flags.
    return best_first([*(own for own in objects if not any(is_piece(own, whole) for whole in large)), *large])


def overlapping(length, side):
    side = min(side, length)
    starts = np.linspace(0, length - side, math.ceil((length - side) / (0.75 * side)) + 1)
    return [(start, start + side) for start in starts.round().astype(int).tolist()]


def stitched(parts, spans, axis):
    """The objects of a row of tiles (axis 0) or a column of rows (axis 1), each once and the best first."""
    objects = parts[0]
    for part, (before, after) in zip(parts[1:], pairwise(spans), strict=True):
        objects = across_seam(objects, part, axis, after[0], before[1], margin=0.015 * spans[0][1])
    return objects


def across_seam(before, after, axis, low, high, margin):
    """Both sides saw the strip from `low` to `high`, and either may have cut an object there short."""

    def reaches_back(own):
        return own["boxes"][axis] < low + margin

    def reaches_on(own):
        return own["boxes"][axis + 2] > high - margin

    def alike(first, second):
        boxes = np.array([first["boxes"], second["boxes"]])
        boxes[:, axis::2] = boxes[:, axis::2].clip(low, high)
        shared = (boxes[:, 2:].min(0) - boxes[:, :2].max(0)).clip(min=0).prod()
        return first["labels"] == second["labels"] and 3 * shared > (boxes[:, 2:] - boxes[:, :2]).prod(1).sum()

    before = {place: own for place, own in enumerate(before) if reaches_back(own) or not reaches_on(own)}
    after = {place: own for place, own in enumerate(after) if reaches_on(own) or not reaches_back(own)}
    twins, joined = [(i, j) for i, j in product(before, after) if alike(before[i], after[j])], []
    for i, j in sorted(twins, key=lambda pair: -float(before[pair[0]]["scores"]) * float(after[pair[1]]["scores"])):
        if i in before and j in after:
            first, second = before.pop(i), after.pop(j)
            surer, other = best_first([first, second])
            joined.append(united(surer, other) if reaches_on(first) or reaches_back(second) else surer)
    return best_first([*before.values(), *after.values(), *joined])


def united(surer, other):
    boxes = np.array([surer["boxes"], other["boxes"]])
    both = surer | {"boxes": np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])}
    if "masks" in both:
        both["masks"] = surer["masks"] | other["masks"]
    if "corners" in both:  # Treadle takes the smallest rectangle around both.
        both["corners"] = max(surer, other, key=lambda own: np.ptp(own["corners"], axis=0).prod())["corners"]
    if "keypoints" in both:
        ours, theirs = surer["keypoints"], other["keypoints"]
        both["keypoints"] = np.where(ours[:, 2:] >= theirs[:, 2:], ours, theirs)
    return both


def best_first(objects):
    return sorted(objects, key=lambda own: -own["scores"])


def segment(model, picture):
    pixels = np.bincount(mask_of(model, picture).ravel())
    return {"shares": {model.classes[number]: pixels[number] / pixels.sum() for number in np.flatnonzero(pixels)}}


def mask_of(model, picture):
    """Each pixel's place in `model.classes`. A picture that is large, or too large for a fixed input, goes in tiles."""
    scale = (model.spec["base_size"] or min(picture.size)) / min(picture.size)
    is_fixed = isinstance(model.session.get_inputs()[0].shape[-1], int)
    longest = (min(model.size) if is_fixed else 1024) / scale
    mask = Image.new("L", picture.size)
    for (top, y1, y2), (left, x1, x2) in product(tiles(picture.height, longest), tiles(picture.width, longest)):
        tile = picture.crop((x1, y1, x2, y2))
        size = scaled(tile.size, scale)
        padded = model.size if is_fixed else [math.ceil(side / 32) * 32 for side in size]
        (probabilities,) = model(tile.resize(size, BILINEAR), padded)
        planes = (Image.fromarray(plane[: size[1], : size[0]]) for plane in probabilities)
        enlarged = [plane.transform(tile.size, Image.Transform.EXTENT, (0, 0, *size), BILINEAR) for plane in planes]
        mask.paste(Image.fromarray(np.argmax(enlarged, 0).astype(np.uint8)[top - y1 :, left - x1 :]), (left, top))
    return np.asarray(mask)


def tiles(length, longest):
    """Along one side: where each tile takes over from the one before, and the span that the network sees for it."""
    seen = min(length, max(1, int(longest)))
    count = 1 if length <= longest else math.ceil(length / max(1, int(0.75 * seen)))
    for number in range(count):
        start, stop = length * number // count, length * (number + 1) // count
        first = min(max(0, (start + stop - seen) // 2), length - seen)
        yield start, first, first + seen


def anomaly(model, picture):
    """The graph's own `score` and `anomalous` serve for a picture that needs no tiles."""
    cell = model.spec["cell"]
    scale = math.sqrt(math.prod(model.size) / math.prod(picture.size)) / cell
    columns, rows = (max(2, round(side * scale)) for side in picture.size)
    picture, heat = picture.resize((columns * cell, rows * cell), BILINEAR), np.empty((rows, columns))
    longest = max(rows, columns) if rows * columns <= 1600 else 32
    for (top, y1, y2), (left, x1, x2) in product(cell_tiles(rows, longest), cell_tiles(columns, longest)):
        tile = picture.crop((x1 * cell, y1 * cell, x2 * cell, y2 * cell))
        heat[top:y2, left:x2] = model(tile)[0][top - y1 :, left - x1 :]
    score = np.sort(heat, axis=None)[-model.spec["worst"] :].mean()
    return {"score": score, "anomalous": score > 1}


def cell_tiles(length, longest):
    count = 1 if length <= longest else math.ceil(length / (longest - 4))
    seen = min(length, math.ceil(length / count) + 4)
    for start in (length * number // count for number in range(count)):
        first = min(max(0, start - 2), length - seen)
        yield start, first, first + seen


JOBS = {
    "classify": classify,
    "search": classify,
    "face": face,
    "multitask": multitask,
    "detect": detect,
    "instance": detect,
    "pose": detect,
    "rotated": detect,
    "segment": segment,
    "anomaly": anomaly,
}

if __name__ == "__main__":
    model = Model(sys.argv[1])
    if model.job not in JOBS:
        sys.exit(f"This is a model of the job {model.job}, and the script serves {', '.join(JOBS)}.")
    for path in sys.argv[2:]:
        prediction = JOBS[model.job](model, read(path, model.spec["preprocessing"].get("levels")))
        print(json.dumps({"path": path, **prediction, **model.flags()}, default=lambda array: array.tolist()))
