"""Laying one small grey picture over another, and measuring whether their fine detail is the same.

A map takes a point of the second picture, from -1 to 1 across it, to the same point of the first.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

SIDE, OUTLINE_SIDE, TEMPLATE_SIDE = 64, 24, 12
# The widths of the two blurs whose difference is kept, in pixels of the thumbnail.
SIGNATURE_BAND, OUTLINE_BAND, DETAIL_BAND = (4.0, 12.0), (2.0, 6.0), (0.9, 2.5)
# The middle of a picture, which a slight crop leaves, is looked for at these scales and shifts in the other.
MIDDLE, SCALES, SHIFTS = 0.7, (0.88, 1.0, 1.13), (-0.16, -0.08, 0.0, 0.08, 0.16)
OUTLINE_STEPS, DETAIL_STEPS = 4, 2
# Contrast is evened out over this width, down to that of compression's noise, in grey levels.
CONTRAST_WIDTH, NOISE = 3.0, 1.0
# Nearer to the edge than this, blurs and crops leave marks of their own.
EDGE = 0.95


class Overlays(NamedTuple):
    """For each pair, how well the outlines correlate at the best orientation of the second, and the map there."""

    correlations: Tensor
    orientations: Tensor
    maps: Tensor


class Agreement(NamedTuple):
    """For each pair, how well their detail correlates, and how large it is where it differs most.

    A `blemish` of 1 is a spot at which the difference is as strong as the picture's usual detail.
    """

    likeness: Tensor
    blemish: Tensor


def signatures(thumbnails: Tensor) -> Tensor:
    """Compute short vectors that mirrors and quarter turns leave alone, and that a slight crop or contrast hardly
    changes.
    """
    half = TEMPLATE_SIDE // 2
    quarters = _mirror(_band(thumbnails, TEMPLATE_SIDE, SIGNATURE_BAND))[..., :half, :half]
    corners = torch.stack([quarters.mean(1), quarters.std(1)], 1)
    folded = (corners + corners.mT).triu() + (corners - corners.mT).abs().tril(-1)
    return F.normalize(folded.flatten(1), eps=NOISE)


def outlines(thumbnails: Tensor) -> Tensor:
    return _band(thumbnails, OUTLINE_SIDE, OUTLINE_BAND)


def best_overlays(first: Tensor, others: Tensor) -> Overlays:
    """Find the best way to lay each outline over others. For n outlines, and k others of each."""
    windows, maps = _windows()
    views = torch.einsum("syai,nij,sxbj->nsyxab", windows, first, windows).flatten(1, 3)
    middle = windows[SCALES.index(1), SHIFTS.index(0)]
    templates = _orient(_unit(middle @ others @ middle.T))
    correlations = templates.flatten(3).flatten(1, 2) @ _unit(views).flatten(2).mT
    best, where = correlations.view(*others.shape[:2], -1).max(2)
    return Overlays(best, where // len(maps), maps[where % len(maps)])


def agreement(first: Tensor, second: Tensor, overlays: Overlays) -> Agreement:
    """Compare the detail of pairs of thumbnails where they overlap.

    Faint texture counts as much as a bold shape, because look-alikes share the shape and only copies the texture.
    """
    second = _orient(second)[torch.arange(len(second)), overlays.orientations]
    maps = _refine(outlines(first), outlines(second), overlays.maps, OUTLINE_STEPS)
    first, second = (_band(picture, SIDE, DETAIL_BAND) for picture in (first, second))
    points = _points(SIDE) @ _refine(first, second, maps, DETAIL_STEPS).mT
    inside = ((points.abs().amax(2) < EDGE) & (_points(SIDE)[:, :2].abs().amax(1) < EDGE)).view_as(second)
    first, second = _sample(first, points).view_as(second) * inside, second * inside
    likeness = (_unit(_even_out(first)) * _unit(_even_out(second))).sum((1, 2))
    blur = _blur(SIDE // 4, CONTRAST_WIDTH)
    differences = blur @ (_unit(first) - _unit(second)).square() @ blur.T
    return Agreement(likeness, SIDE * differences.amax((1, 2)).sqrt())


def _refine(first: Tensor, second: Tensor, maps: Tensor, steps: int) -> Tensor:
    """Take lucas and Kanade's steps towards the map at which the middle of the second correlates best with the
    first.
    """
    side = second.shape[-1]
    edge, stride = side // 8, 2 if side == SIDE else 1
    middle = (..., slice(edge, -edge, stride), slice(edge, -edge, stride))
    points = _points(side).view(side, side, 3).movedim(2, 0)[middle].flatten(1)
    slopes = torch.stack([slope[middle] for slope in torch.gradient(second, spacing=2 / side, dim=(2, 1))], 1).flatten(
        2
    )
    template = second[middle].flatten(1)
    length = template.norm(dim=1, keepdim=True) + NOISE
    jacobian = (slopes[:, :, None] * points).flatten(1, 2) / length[..., None]
    solver = torch.linalg.inv(jacobian @ jacobian.mT + torch.eye(6)) @ jacobian
    for _ in range(steps):
        residual = template / length - F.normalize(_sample(first, points.T @ maps.mT), eps=NOISE)
        maps = maps + (solver @ residual[..., None]).view_as(maps)
    return maps


def _mirror(pictures: Tensor) -> Tensor:
    """Stack the four ways to mirror pictures, along a new axis before the rows."""
    return torch.stack([pictures, pictures.flip(-1), pictures.flip(-2), pictures.flip(-1, -2)], -3)


def _orient(pictures: Tensor) -> Tensor:
    mirrored = _mirror(pictures)
    return torch.cat([mirrored, mirrored.mT], -3)


def _sample(pictures: Tensor, points: Tensor) -> Tensor:
    return F.grid_sample(pictures[:, None], points[:, None], padding_mode="border", align_corners=False).flatten(1)


def _unit(pictures: Tensor) -> Tensor:
    """Scale to unit length. A blank picture stays near zero, and so is like no other."""
    return F.normalize(pictures.flatten(-2), dim=-1, eps=NOISE).view_as(pictures)


def _even_out(detail: Tensor) -> Tensor:
    blur = _blur(SIDE, CONTRAST_WIDTH)
    return detail * (blur @ detail.square() @ blur.T + NOISE**2).rsqrt()


def _band(thumbnails: Tensor, side: int, widths: tuple[float, float]) -> Tensor:
    pictures = thumbnails.float()
    fine, coarse = (_blur(side, width) for width in widths)
    return fine @ pictures @ fine.T - coarse @ pictures @ coarse.T


def _centres(side: int) -> Tensor:
    return (2 * torch.arange(side) + 1) / side - 1


@cache
def _points(side: int) -> Tensor:
    y, x = torch.meshgrid(_centres(side), _centres(side), indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)], 2).flatten(0, 1)


@cache
def _blur(side: int, width: float) -> Tensor:
    """Build the matrix that blurs a row of a thumbnail, and takes so many points of it."""
    distances = (_centres(side)[:, None] - _centres(SIDE)) * SIDE / 2
    # The tails are cut, since arithmetic on numbers that small is slow.
    return (-((distances / width) ** 2) / 2).where(distances.abs() < 4 * width, -torch.inf).softmax(1)


@cache
def _windows() -> tuple[Tensor, Tensor]:
    """Build for each scale and shift the matrix that cuts that window from a row of an outline, and all the maps."""
    places = torch.tensor(SCALES)[:, None, None] * MIDDLE * _centres(TEMPLATE_SIDE) + torch.tensor(SHIFTS)[:, None]
    windows = (1 - (places[..., None] - _centres(OUTLINE_SIDE)).abs() * OUTLINE_SIDE / 2).clamp(min=0)
    return windows, torch.tensor([[[s, 0, x], [0, s, y]] for s, y, x in product(SCALES, SHIFTS, SHIFTS)])
