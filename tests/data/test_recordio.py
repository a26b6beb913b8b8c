import io
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import COLOURS, photo, same, train, weights
from treadle import UserError
from treadle.data.formats import records
from treadle.data.sources import recordio

MAGIC = struct.pack("<I", 0xCED7230A)


def packed(labels, payload):
    """A record as dmlc's writer makes it: split wherever the magic word stands on a multiple of four."""
    several = isinstance(labels, list)
    header = struct.pack("<IfQQ", len(labels) if several else 0, 0 if several else labels, 0, 0)
    data = header + np.array(labels if several else [], "<f4").tobytes() + payload
    cuts = [at for at in range(0, len(data), 4) if data[at : at + 4] == MAGIC]
    parts = [data[start:stop] for start, stop in zip([0, *(at + 4 for at in cuts)], [*cuts, None], strict=True)]
    flags = [1, *[2] * (len(parts) - 2), 3] if cuts else [0]
    chunks = b"".join(MAGIC + struct.pack("<I", f << 29 | len(p)) + p for f, p in zip(flags, parts, strict=True))
    return chunks + bytes(-len(chunks) % 4)


def write(path, contents):
    """`contents` maps a key to its labels and payload."""
    content, index = b"", ""
    for key, record in contents.items():
        content, index = content + packed(*record), index + f"{key}\t{len(content)}\n"
    Path(path).write_bytes(content)
    Path(path).with_suffix(".idx").write_text(index)
    return Path(path)


def read(path):
    found = records.read(path)
    return [(tuple(labels), recordio.image_bytes(found.path(row))) for row, labels in enumerate(found.labels.tolist())]


@given(words=st.lists(st.sampled_from([MAGIC, b"abcd", b"x"]), max_size=8))
def test_records_come_back_whole_and_in_order_of_key(words):
    payload = b"".join(words)
    path = write("a.rec", {7: ([1.5, 2], payload), 2: ([3, 4], b"first")})
    assert read(path) == [((3, 4), b"first"), ((1.5, 2), payload)]


def test_insightfaces_header_and_identity_records_are_no_images():
    images = {1: ([0, 1], b"a"), 2: ([0, 1], b"b"), 3: ([1, 1], b"c")}
    path = write("a.rec", images | {0: ([4, 6], b""), 4: ([1, 3], b""), 5: ([3, 4], b"")})
    assert read(path) == [((0,), b"a"), ((0,), b"b"), ((1,), b"c")]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-3],
        lambda content: content[:36],
        lambda content: content[:36] + b"junk" + content[40:],
        lambda content: content[:40] + struct.pack("<I", 2**29 - 1) + content[44:],
        lambda content: content[:44] + struct.pack("<I", 2**31) + content[48:],
    ],
)
def test_damage_names_the_record_and_allocates_little(damage):
    path = write("a.rec", {4: (0, b"good"), 5: (1, b"harm")})
    path.write_bytes(damage(path.read_bytes()))
    tracemalloc.start()
    with pytest.raises(UserError, match=r"Record 5 of a.rec"):
        read(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10**7


def test_a_missing_index_is_named():
    write("a.rec", {0: (0, b"x")}).with_suffix(".idx").unlink()
    with pytest.raises(UserError, match=r"needs its index, a.idx"):
        read(Path("a.rec"))


def pictures(labels_of):
    rng, contents = np.random.default_rng(0), {}
    for key in range(30):
        photo(rng, [*COLOURS.values()][key % 3]).save(content := io.BytesIO(), "JPEG")
        contents[key] = (labels_of(key), content.getvalue())
    return contents


@pytest.mark.parametrize(
    ("task", "labels_of", "metric"),
    [
        ("classify", lambda key: key % 3, "top1"),
        ("face", lambda key: key % 6, "verification_accuracy"),
        ("multitask", lambda key: [key % 3, key / 7], "2/mae"),
    ],
)
def test_jobs_train_from_records_cached_or_streamed(task, labels_of, metric):
    path = write("data.rec", pictures(labels_of))
    run = train(path, task)
    assert metric in run.metrics
    assert same(weights(run), weights(train(path, task, cache_limit=0, out="streamed")))
