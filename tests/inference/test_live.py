"""Cameras, streams and generators, which may have no end."""

import gc
import itertools
import json
import re
import signal
import time
from pathlib import Path

import av
import numpy as np
import pytest

from tests.inference.cameras import Mjpeg, Recording, Rtsp, camera, encoded
from tests.support import COLOURS, free_port
from treadle import Classification, UserError
from treadle.cli.main import main
from treadle.data.sources import streams
from treadle.data.sources.addresses import without_secrets

ENDLESS = 10**6


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(streams, "SECONDS_BETWEEN_TRIES", 0.01)


def frames_in(path):
    with av.open(str(path)) as container:
        return len(list(container.decode(video=0)))


@pytest.mark.parametrize(("scheme", "kind"), [("http", Mjpeg), ("rtsp", Rtsp)])
def test_a_stream_goes_on_after_a_gap_and_its_password_goes_nowhere(classifier, scheme, kind, capsys):
    with camera(kind, ("red", 80), ("blue", 80)) as host:
        address = f"{scheme}://admin:hunter2@{host}/live?key=hunter2"
        assert main(["predict", str(classifier.path), address, "--json", "--out", "out", "--wait", "1"]) == 0
    out, err = capsys.readouterr()
    lines = list(map(json.loads, out.splitlines()))
    assert [label for label, _ in itertools.groupby(line["label"] for line in lines)] == ["red", "blue"]
    assert {line["path"] for line in lines} == {f"{scheme}://{host}/live"}
    assert all(np.diff([line[name] for line in lines]).min() > 0 for name in ("frame", "time"))
    assert frames_in(lines[0]["video"]) == len(lines)
    assert "Trying again" in err
    written = b"".join(bytes(path) + path.read_bytes() for path in Path("out").iterdir())
    assert b"hunter2" not in written + (out + err).encode()


def test_a_slow_model_gets_the_newest_frame_and_the_dropped_are_counted(classifier, said):
    with camera(Mjpeg, ("red", 100)) as host:
        taken = []
        for found in classifier.iter_predict(f"http://me:secret@{host}/", wait=0):
            taken.append(found.frame)
            time.sleep(0.1)
    received, dropped = map(int, re.search(r"(\d+) frames received, (\d+) dropped", said.text).groups())
    assert (received, taken[-1]) == (100, 99)
    assert len(taken) == received - dropped < 50
    assert "secret" not in said.text


def test_a_recording_at_an_address_loses_no_frame_and_ends(classifier):
    with camera(Recording, ("green", 30), ("red", 30)) as host:
        found = classifier.predict(f"http://{host}/a.mkv", every=2)
    assert [(one.frame, one.label) for one in found] == [(number, "green") for number in range(0, 30, 2)]


@pytest.mark.parametrize("form", [[], ["--format", "csv"]])
def test_ctrl_c_leaves_whole_files(classifier, form, monkeypatch):
    seen, plain = [], Classification.plain

    def interrupting(self):
        if self.frame not in seen and len(seen) == 4:
            signal.raise_signal(signal.SIGINT)
        seen.extend({self.frame}.difference(seen))
        return plain(self)

    monkeypatch.setattr(Classification, "plain", interrupting)
    with camera(Mjpeg, ("red", ENDLESS)) as host:
        assert main(["predict", str(classifier.path), f"http://{host}/", "--out", "out", *form]) == 130
    if form:
        assert len(Path("out/predictions.csv").read_text().splitlines()) == 1 + 5
    else:
        assert frames_in(*Path("out").glob("*.mp4")) == len(Path("out/predictions.jsonl").read_text().splitlines()) == 5


def test_leaving_the_loop_leaves_whole_files(classifier):
    with camera(Mjpeg, ("red", ENDLESS)) as host:
        assert len(list(itertools.islice(classifier.iter_predict(f"http://{host}/", out="out"), 3))) == 3
    assert frames_in(*Path("out").glob("*.mp4")) == 3


def test_a_number_opens_that_camera(classifier, monkeypatch):
    Path("camera.ts").write_bytes(encoded("blue", 5, "mpegts"))
    opened, real = [], av.open
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(av, "open", lambda name, **settings: opened.append((name, settings)) or real("camera.ts"))
    assert {(found.stream, found.label) for found in classifier.predict("2", wait=0)} == {("camera 2", "blue")}
    assert opened == [("/dev/video2", {"format": "v4l2"})]


@pytest.mark.parametrize("scheme", ["rtsp", "http", "ftp"])
def test_an_address_that_does_not_answer_is_an_error_without_its_password(classifier, scheme, capsys):
    address = f"{scheme}://admin:hunter2@127.0.0.1:{free_port()}/"
    with pytest.raises(UserError, match="Cannot read") as caught:
        classifier.predict(address)
    assert main(["predict", address, "a.jpg"]) == main(["predict", str(classifier.path), "--source", address]) == 2
    assert "hunter2" not in f"{caught.value}{caught.value.__context__}{capsys.readouterr()}"


@pytest.mark.parametrize("rest", ["a:p@s/s?x@host/", "host/?password=p@ss", "host/user=a&password=pss/1", "host#pss"])
def test_secrets_are_cut_however_they_are_written(rest):
    assert without_secrets(f"rtsp://{rest}").rstrip("/") in ("rtsp://host", "rtsp://...")


def test_a_generator_is_read_as_results_are_asked_for_and_nothing_is_kept(classifier):
    def frames():
        for number in itertools.count():
            made.append(number)
            yield np.full((21, 23, 3), COLOURS["red"], np.uint8)

    made = []
    results = classifier.iter_predict(frames())
    assert [(next(results).label, len(made)) for _ in range(30)] == [("red", number) for number in range(1, 31)]
    gc.collect()
    assert sum(type(one) is Classification and getattr(one, "width", 0) == 23 for one in gc.get_objects()) <= 1
