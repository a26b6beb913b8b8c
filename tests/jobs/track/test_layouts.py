from pathlib import Path

import numpy as np
import pytest

from tests.jobs.track.test_job import BOXES, write_sequence
from treadle import UserError
from treadle.jobs.track import layouts


def tracks(context):
    return {s.name: s.target.boxes for s in layouts.read(Path("data"), context, ()).splits[""]}


@pytest.mark.parametrize(
    "line",
    ["{}\t{}\t{}\t{}\r\n", "{} {}  {} {}\n\n", "{}, {}, {}, {},\n", "{},0;{},0;{},0;{},0\n", "{}.0,{}.0,{},{}\n"],
)
def test_separators_and_a_header_change_nothing(context, line):
    path = write_sequence(Path("data/a"), line)
    path.write_text("\ufeffx,y,w,h\n" + path.read_text())
    assert tracks(context)["a"].tolist() == BOXES


def test_absent_frames_and_several_targets(context):
    write_sequence(Path("data/got"), frames="", truth="groundtruth.txt")
    Path("data/got/absence.label").write_text("0\n0\n1\n0\n0\n1\n")
    write_sequence(Path("data/otb"), truth="groundtruth_rect.1.txt")
    Path("data/otb/groundtruth_rect.2.txt").write_text("0,0,0,0\n1,2,3,4\nNaN,NaN,NaN,NaN\n1,2,4,2,4,6,1,6\n")
    absent = {name: np.isnan(boxes[:, 0]).nonzero()[0].tolist() for name, boxes in tracks(context).items()}
    assert absent == {"got": [2, 5], "otb.1": [], "otb.2": [0, 2]}
    assert tracks(context)["otb.2"][[1, 3]].tolist() == [[1, 2, 3, 4]] * 2


@pytest.mark.parametrize(
    ("text", "problem"), [("1,2,3,4\n1,2,3\n", "line 2"), ("1,2,3,4\n" * 7, "7 boxes for 6 frames")]
)
def test_a_bad_list_of_boxes_is_named(context, text, problem):
    write_sequence(Path("data/a")).write_text(text)
    with pytest.raises(UserError, match=f"groundtruth_rect.txt.*{problem}"):
        tracks(context)


@pytest.mark.parametrize("blank", ["", " ", ",,,"])
def test_a_blank_line_keeps_its_frame(context, blank):
    rows = [blank if frame in (0, 2, 3) else ",".join(map(str, box)) for frame, box in enumerate(BOXES)]
    path = write_sequence(Path("data/a"))
    path.write_text("x,y,w,h\n" + "\n".join(rows) + "\n\n")
    found = tracks(context)["a"]
    assert (found[[1, 4, 5]].tolist(), np.isnan(found[[0, 2, 3]]).all()) == ([BOXES[1], *BOXES[4:]], True)
    path.write_text("\n".join([*rows, rows[1]]))
    with pytest.raises(UserError, match="4 boxes and 3 blank lines for 6 frames"):
        tracks(context)
