import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from matplotlib.path import Path
from PIL import Image, ImageDraw
from pycocotools import mask as coco
from scipy import ndimage

from treadle.data.structures import tracing


@given(arrays(bool, (6, 7)))
def test_small_regions_keep_every_pixel_also_when_joined(inside):
    polygons = tracing.polygons(inside)
    assert ndimage.label(inside, np.ones((3, 3)))[1] <= len(polygons) <= ndimage.label(inside)[1]
    centres = np.argwhere(np.ones_like(inside))[:, ::-1] + (0.5001, 0.5003)
    if polygons:
        assert (Path(tracing.join_rings(polygons)).contains_points(centres) == inside.ravel()).all()


def test_a_large_ring_has_few_corners_and_keeps_its_hole():
    ImageDraw.Draw(picture := Image.new("1", (200, 150))).ellipse((20, 0, 199, 140), outline=1, width=30)
    (polygon,), inside = tracing.polygons(np.array(picture)), np.array(picture)
    drawn = coco.decode(coco.frPyObjects([polygon.ravel().tolist()], 150, 200))[..., 0] > 0
    assert (drawn & inside).sum() / (drawn | inside).sum() > 0.98
    assert tracing.area(polygon) == pytest.approx(inside.sum(), rel=0.02)
    assert len(polygon) < 120
