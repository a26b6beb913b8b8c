import os
import pickle
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import CrashAt, same, train, weights
from treadle import UserError
from treadle.data.samples import Sample
from treadle.data.scan import scan_samples
from treadle.data.sources.cache import Cache
from treadle.data.sources.images import Decoder
from treadle.data.sources.preprocessors import Centred, Stretched, working_size
from treadle.data.sources.store import Mapped, Streamed, open_for_steps, open_store
from treadle.jobkit.pipeline import Pipeline

LOADER = Stretched(Decoder(10**6), (20, 10))
ROWS = np.array([[3, 0], [3, 5]])


def opened(folder, context, preprocessor=LOADER):
    samples = [Sample(path.name, path, None) for path in sorted(folder.glob("*/*.png"))]
    return open_store(scan_samples(samples, context), preprocessor, context)


def limited(context, limit):
    return replace(context, cache=Cache(context.cache.folder.parent, limit))


def test_every_kind_of_store_holds_the_same_pixels_and_skips_the_same_files(photos, context):
    cut = photos / "train/blue/1.png"
    cut.write_bytes(cut.read_bytes()[:900])
    streamed, kept = opened(photos / "train", limited(context, 0))
    assert not list(context.cache.folder.glob("*.pixels"))
    mapped, same_kept = opened(photos / "train", context)
    resident, _ = opened(photos / "train", context)
    assert resident.upload(context.device, room=10**6) == 23 * 600
    assert (type(streamed), type(mapped), len(kept), list(same_kept)) == (Streamed, Mapped, 23, list(kept))
    assert list(context.skips.reasons) == [cut]
    expected = np.stack([Image.open(s.path).resize((20, 10), Image.Resampling.BILINEAR) for s in kept])[ROWS]
    for store in (streamed, mapped, resident):
        assert torch.equal(store.read(ROWS, context.device), torch.from_numpy(expected))


@pytest.mark.parametrize("limit", [0, 10**9])
def test_what_workers_are_sent_holds_no_pixels(photos, context, limit):
    store, _ = opened(photos / "train", limited(context, limit))
    expected, sent = store.fetch(ROWS), pickle.dumps(store)
    assert len(sent) < 24 * 600
    assert torch.equal(pickle.loads(sent).fetch(ROWS), expected)


def test_files_are_decoded_once_even_after_a_move(photos, context, monkeypatch):
    opened(photos / "train", context)
    monkeypatch.setattr(Stretched, "load", None)
    assert len(opened((photos / "train").rename("moved"), context)[1]) == 24


def test_an_edit_that_keeps_size_and_date_is_noticed(tmp_path, context):
    (tmp_path / "a").mkdir()
    for value in (10, 200):
        Image.new("L", (4, 4), value).save("a/1.png", "BMP")
        os.utime("a/1.png", (0, 0))
        assert opened(tmp_path, context)[0].fetch(np.array([0])).unique().tolist() == [value]


def test_the_cache_stays_within_its_limit(photos, context):
    for width in (20, 21, 22):
        opened(photos / "train", limited(context, 35_000), replace(LOADER, size=(width, 10)))
    assert sorted(path.stat().st_size for path in context.cache.folder.glob("*.pixels")) == [24 * 630, 24 * 660]


def test_a_file_that_vanishes_while_streaming_is_named(photos, context):
    store, kept = opened(photos / "train", limited(context, 0))
    kept[0].path.unlink()
    with pytest.raises(UserError, match=r"blue/0.png changed during the run"):
        store.fetch(ROWS)


def test_centring_keeps_the_middle():
    stripes = Image.fromarray(np.repeat(np.array([[0, 100, 200]], np.uint8), 30, 0).repeat(30, 1)).convert("RGB")
    assert (Centred(LOADER.decoder, (30, 30)).fit(stripes) == 100).all()


def test_the_working_size_leaves_room_and_never_enlarges():
    assert working_size(np.array([[4000, 3000]]), (100, 100), 1.2) == (160, 120)
    assert working_size(np.array([[32, 32]]), (100, 100), 1.2) == (32, 32)


def zeroed(path):
    """As a crash may leave it: the size and the date stay."""
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("damage", [zeroed, lambda path: os.truncate(path, path.stat().st_size // 2), Path.unlink])
@pytest.mark.parametrize("kind", ["pixels", "json", "npz"])
def test_the_cache_heals_itself(photos, context, kind, damage):
    expected = opened(photos / "train", context)[0].fetch(ROWS)
    damage(next(context.cache.folder.glob(f"*.{kind}")))
    assert torch.equal(opened(photos / "train", context)[0].fetch(ROWS), expected)


def test_a_store_outlasts_its_file(photos, context):
    store, expected = opened(photos / "train", context)[0], opened(photos / "train", context)[0].fetch(ROWS)
    shutil.rmtree(context.cache.folder)
    assert torch.equal(store.fetch(ROWS), expected)


@pytest.mark.parametrize("read_before", [False, True])
def test_a_file_that_is_replaced_while_streaming_is_named_and_one_only_touched_is_not(photos, context, read_before):
    store, kept = opened(photos / "train", limited(context, 0))
    if read_before:
        kept[0].path.touch()
        store.fetch(ROWS)
    shutil.copy(kept[20].path, kept[0].path)
    with pytest.raises(UserError, match=r"blue/0.png changed during the run: it was replaced"):
        store.fetch(ROWS)


def test_so_is_another_file_that_a_sample_is_made_from(photos, context, monkeypatch):
    monkeypatch.setattr(Stretched, "sources", lambda _, sample: [sample.path, Path("mask.png")])
    Path("mask.png").write_text("one")
    store, _ = opened(photos / "train", limited(context, 0))
    store.fetch(ROWS)
    Path("mask.png").write_text("another")
    with pytest.raises(UserError, match="or a file that goes with it, changed"):
        store.fetch(ROWS)


def test_streamed_validation_decodes_on_as_many_threads_as_there_are_workers(photos, context, monkeypatch):
    store, _ = opened(photos / "train", replace(limited(context, 0), workers=3))
    expected, together, load = store.fetch(np.arange(6)), threading.Barrier(3, timeout=60), Stretched.load
    monkeypatch.setattr(Stretched, "load", lambda *given: (together.wait(), load(*given))[1])
    assert torch.equal(store.read(np.arange(6), context.device), expected)


@pytest.mark.parametrize("damage", [lambda path: path.write_text(""), Path.unlink])
def test_a_folder_in_the_cache_is_made_once_and_heals_too(context, damage):
    def write(folder):
        written.append((folder / "file").write_text("whole"))

    written = []
    folders = [context.cache.remembered_folder("made", write) for _ in range(2)]
    damage(folders[0] / "file")
    assert (context.cache.remembered_folder("made", write) / "file").read_text() == "whole"
    assert len(written) == 2


def test_a_large_dataset_streams_at_once_and_replaces_damage_as_the_cache_does(photos, context, monkeypatch, said):
    monkeypatch.setattr("treadle.data.sources.store.MOST_CHECKED", 10)
    cut = photos / "train/blue/1.png"
    cut.write_bytes(cut.read_bytes()[:900])
    samples = scan_samples([Sample(path.name, path, None) for path in sorted(photos.glob("train/*/*.png"))], context)
    with monkeypatch.context() as patch:
        patch.setattr(Stretched, "load", None)
        streamed, _ = open_for_steps(samples, LOADER, limited(context, 0))

    def sample(step, part):
        return dict.fromkeys(("rows", "labels"), torch.arange(3)[part] + 3 * step)

    for store in (streamed, open_for_steps(samples, LOADER, context)[0]):
        batch = Pipeline(store, sample, None).draw(0, slice(None))
        assert batch["labels"].tolist() == [0, 4, 2]
        assert torch.equal(batch["pixels"], store.fetch(np.array([0, 4, 2])))
    assert f"Skipped {cut}" in said.text

    options = {"steps": 6, "batch_size": 8, "workers": 0}
    with pytest.raises(ZeroDivisionError):
        train(photos, **options, cache_limit=0, save_every=1, out="a", extensions=[CrashAt(3)])
    assert same(weights(train(photos, **options, out="a")), weights(train(photos, **options, cache_limit=0, out="b")))
