"""Made-up datasets of realistic sizes, for measurements in which content does not matter."""

import numpy as np
from PIL import Image

from treadle.data.sources import videos
from treadle.data.toy import digits

POINTS = 17
CLASSES = 10


def photos(count, size):
    """Each photo's number, class and picture. The class shows as a faint tint, so that there is something to learn."""
    rng = np.random.default_rng(0)
    tints = rng.integers(64, size=(CLASSES, 3))
    for index in range(count):
        blotches = rng.integers(192, size=(12, 16, 3)) + tints[index % CLASSES]
        yield index, index % CLASSES, Image.fromarray(blotches.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def class_folders(root, count=1000, size=(160, 120), val_share=0):
    for index, label, photo in photos(count, size):
        split = "val" if index < val_share * count else "train"
        photo.save(made(root / split / f"class-{label}" / f"{index}.jpg"))
    return root


def cluttered_digits(root, count=8000, side=16, scraps=4):
    """A digit anywhere among scraps of others, which a network tells apart only with several layers of convolution."""
    rng, (pixels, labels) = np.random.default_rng(0), digits.load()
    for index in range(count):
        split, own = ("val", slice(0, None, 4)) if index % 4 == 0 else ("train", np.arange(len(labels)) % 4 > 0)
        digit, *others = rng.choice(np.arange(len(labels))[own], 1 + scraps)
        canvas = np.zeros((side, side), np.uint8)
        for piece in (pixels[digit], *pixels[others, 2:6, 2:6]):
            top, left = rng.integers(side - len(piece) + 1, size=2)
            place = canvas[top : top + len(piece), left : left + len(piece)]
            np.maximum(place, piece, out=place)
        Image.fromarray(canvas).save(made(root / split / str(labels[digit]) / f"{index}.png"))
    return root


def table(root):
    rows = (
        f"{path.relative_to(root)},{path.parent.name},{n / 7}"
        for n, path in enumerate(class_folders(root).rglob("*.jpg"))
    )
    (root / "table.csv").write_text("\n".join(["image,kind,size", *rows]))
    return root


def masks(root):
    for index, _, photo in photos(100, (240, 180)):
        photo.save(made(root / "images" / f"{index}.jpg"))
        photo.getchannel(0).point(lambda level: level // 26).save(made(root / "masks" / f"{index}.png"))
    return root


def boxes(root, row=lambda boxes: boxes):
    """`row` makes what a label file has after each class, from centres and sides."""
    rng = np.random.default_rng(0)
    for index, _, photo in photos(100, (320, 240)):
        photo.save(made(root / f"{index}.jpg"))
        labels = rng.integers(CLASSES, size=12)
        drawn = np.c_[rng.uniform(0.2, 0.8, (12, 2)), rng.uniform(0.05, 0.3, (12, 2))]
        np.savetxt(root / f"{index}.txt", np.c_[labels, row(drawn)], "%g")
    return root


def _ellipses(boxes):
    angles = np.linspace(0, 2 * np.pi, POINTS, endpoint=False)
    return (boxes[:, None, :2] + boxes[:, None, 2:] / 2 * np.c_[np.cos(angles), np.sin(angles)]).reshape(len(boxes), -1)


def outlines(root):
    return boxes(root, _ellipses)


def keypoints(root):
    made(root / "data.yaml").write_text(f"nc: {CLASSES}\nkpt_shape: [{POINTS}, 2]\n")
    return boxes(root, lambda boxes: np.c_[boxes, _ellipses(boxes)])


def clips(root):
    for index, label, photo in photos(30, (160, 120)):
        videos.write(root / f"class-{label}" / f"{index}.mp4", (photo.rotate(angle) for angle in range(64)))
    return root


def sequences(root):
    for index, _, photo in photos(100, (320, 240)):
        photo.save(made(root / f"{index // 20}" / "img" / f"{index:04}.jpg"))
        (root / f"{index // 20}" / "groundtruth_rect.txt").write_text("140,90,40,60\n" * 20)
    return root
