import json
from pathlib import Path

import pytest
from PIL import Image

import treadle
from tests.jobs.detect import datasets
from tests.support import TINY, train
from treadle import UserError
from treadle.cli.main import main
from treadle.data.sources import videos
from treadle.data.sources.clips import clip_at
from treadle.data.sources.images import Decoder

BOXES = [[10 + 3 * step, 30 - step, 12, 20] for step in range(6)]


def write_sequence(folder, line="{},{},{},{}\n", frames="img", truth="groundtruth_rect.txt", ground="black"):
    (folder / frames).mkdir(parents=True, exist_ok=True)
    for number, (x, y, width, height) in enumerate(BOXES, 1):
        frame = Image.new("RGB", (81, 61), ground)
        frame.paste("white", (x, y, x + width, y + height))
        frame.save(folder / frames / f"{number:04}.png")
    (folder / truth).write_text("".join(line.format(*box) for box in BOXES))
    return folder / truth


def test_predicting_on_frames_and_on_a_video(capsys, said):
    write_sequence(Path("data/train/a"))
    truth = write_sequence(Path("data/val/b"), ground="navy")
    write_sequence(Path("data/val/cut"), ground="red").with_name("img").joinpath("0003.png").write_bytes(b"cut")
    run = train("data", "track", size=96, steps=2)
    assert (run.metrics["samples"], "its frame 0003.png is damaged" in said.text) == (1, True)

    frames = list(clip_at(Path("data/val/b/img")).every_frame(Decoder(10**6)))
    videos.write(Path("b.avi"), frames, lossless=True)
    capsys.readouterr()
    box = truth.read_text().split()[0]
    assert main(["predict", "run", "data/val/b", "b.avi", "--box", box, "--json", "--out", "out"]) == 0
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [(line["boxes"][0], len(line["boxes"]), len(clip_at(Path(line["video"])))) for line in lines] == [
        (BOXES[0], 6, 6)
    ] * 2
    model = treadle.load(run)
    assert model.predict(frames, box=BOXES[0])[0].boxes == lines[0]["boxes"]
    for options, problem in (({}, "--box X,Y,W,H"), ({"box": "90,0,5,5"}, "outside its frame")):
        with pytest.raises(UserError, match=problem):
            model.predict("b.avi", **options)


def test_a_detection_dataset_supplies_pairs(said):
    datasets.voc(Path("photos"), datasets.scenes())
    write_sequence(Path("data/a"))
    assert train("photos", "track", size=96, steps=1).metrics == {}
    assert "Still pictures cannot be tracked" in said.text
    assert "success" in train("photos", "track", size=96, steps=1, val_data="data", out="scored").metrics
    alone, mixed = (
        treadle.check("track", data, **TINY, **more) for data, more in (("photos", {}), ("data", {"stills": "photos"}))
    )
    assert mixed.splits["train"] == alone.splits["train"] + 1
