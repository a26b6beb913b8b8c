"""The same boxes, written in each layout. A scene is a name, a split, an image and (label, x1, y1, x2, y2) rows."""

import json

import numpy as np
from PIL import Image, ImageDraw

from tests.support import COLOURS

SIZES = [(96, 64), (50, 80), (128, 128)]
CATEGORY_IDS = {"parent": 0, "red": 3, "blue": 7, "green": 90}


def scenes(train=4, val=2):
    rng, made = np.random.default_rng(0), []
    for index in range(train + val):
        size = SIZES[index % 3]
        image, boxes = Image.fromarray(rng.integers(90, 110, (*size[::-1], 3), dtype=np.uint8)), []
        for column in range(0 if index == 1 else 2):
            label, half = rng.choice(list(COLOURS)).item(), size[0] // 2
            width, height = rng.integers(half // 2, half, 2).tolist()
            x, y = column * half + int(rng.integers(half - width)), int(rng.integers(size[1] - height))
            ImageDraw.Draw(image).rectangle((x, y, x + width - 1, y + height - 1), COLOURS[label])
            boxes.append((label, x, y, x + width, y + height))
        made.append((f"{index:02}", "train" if index < train else "val", image, boxes))
    return made


def put(path, content, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content) if isinstance(content, str) else content.save(path, **settings)


def xml(size, boxes, extra=""):
    objects = "".join(
        f"<object><name>{label}</name>{extra}<bndbox><xmin>{x1}</xmin><xmax>{x2}</xmax><ymin>{y1}</ymin>"
        f"<ymax>{y2}</ymax></bndbox></object>"
        for label, x1, y1, x2, y2 in boxes
    )
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"


def voc(root, made):
    for name, _, image, boxes in made:
        put(root / f"JPEGImages/{name}.png", image)
        put(root / f"Annotations/{name}.xml", xml(image.size, boxes))
    for split in ("train", "val", "trainval"):
        put(root / f"ImageSets/Main/{split}.txt", "\r\n".join(scene[0] for scene in made if scene[1] in split))


def voc_beside_images(root, made):
    for name, split, image, boxes in made:
        put(root / f"{split}/{name}.png", image)
        put(root / f"{split}/{name}.XML", xml(image.size, boxes[::-1]))


def coco_content(made):
    rows = [(int(name), box) for name, _, _, boxes in made for box in boxes]
    return {
        "images": [
            {"id": int(n), "file_name": f"{n}.png", "width": i.width, "height": i.height} for n, _, i, _ in made
        ],
        "categories": [{"id": number, "name": name} for name, number in CATEGORY_IDS.items()],
        "annotations": [
            {"id": index, "image_id": image, "category_id": CATEGORY_IDS[label], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            | {"area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            for index, (image, (label, x1, y1, x2, y2)) in enumerate(rows, 1)
        ],
    }


def coco(root, made, images="{}2017", annotations="annotations/instances_{}2017.json"):
    for name, split, image, _ in made:
        put(root / images.format(split) / f"{name}.png", image)
    for split in ("train", "val"):
        put(root / annotations.format(split), json.dumps(coco_content([scene for scene in made if scene[1] == split])))


def coco_roboflow(root, made):
    coco(root, made, "{}", "{}/_annotations.coco.json")


def yolo_rows(size, boxes, polygons=False):
    for label, *corners in boxes:
        x1, y1, x2, y2 = np.divide(corners, size * 2)
        values = [x1, y1, x2, y1, (x1 + x2) / 2, y2] if polygons else [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
        yield " ".join([str(list(CATEGORY_IDS).index(label)), *(f"{value:.6f}" for value in values)])


def yolo_roboflow(root, made):
    for name, split, image, boxes in made:
        folder = root / split.replace("val", "valid")
        put(folder / f"images/{name}.png", image)
        put(folder / f"labels/{name}.txt", "\n".join(yolo_rows(image.size, boxes, polygons=True)))
    put(
        root / "data.yaml",
        f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: {[*CATEGORY_IDS]}",
    )


def yolo_ultralytics(root, made):
    for name, split, image, boxes in made:
        put(root / f"images/{split}/{name}.png", image)
        if boxes:
            put(root / f"labels/{split}/{name}.txt", "\n\n".join(yolo_rows(image.size, boxes)).replace(".", ","))
    put(root / "set.yml", f"path: /gone\ntrain: images/train\nval: images/val\nnames: {dict(enumerate(CATEGORY_IDS))}")


def darknet(root, made):
    for name, _, image, boxes in made:
        put(root / f"obj/{name}.png", image)
        put(root / f"obj/{name}.txt", "\r\n".join(yolo_rows(image.size, boxes)))
    for split in ("train", "val"):
        put(root / f"{split}.txt", "\n".join(f"data\\obj\\{scene[0]}.png" for scene in made if scene[1] == split))
    put(root / "obj.names", "\n".join(CATEGORY_IDS))


LAYOUTS = [voc, voc_beside_images, coco, coco_roboflow, yolo_roboflow, yolo_ultralytics, darknet]
