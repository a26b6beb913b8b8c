import os
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from treadle import UserError
from treadle.data.samples import Sample
from treadle.data.scan import scanned
from treadle.data.sources.cache import Cache
from treadle.data.sources.images import Decoder
from treadle.data.sources.preprocessors import Centred, Stretched, working_size
from treadle.data.sources.store import Mapped, Streamed, open_store

LOADER = Stretched(Decoder(10**6), (20, 10))
ROWS = np.array([[3, 0], [3, 5]])


def opened(folder, context, preprocessor=LOADER):
    samples = [Sample(path.name, path, None) for path in sorted(folder.glob("*/*.png"))]
    return open_store(scanned(samples, context), preprocessor, context)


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


def test_a_cut_cache_is_rebuilt(photos, context):
    expected = opened(photos / "train", context)[0].fetch(ROWS)
    next(context.cache.folder.glob("*.pixels")).write_bytes(b"cut")
    assert torch.equal(opened(photos / "train", context)[0].fetch(ROWS), expected)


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
