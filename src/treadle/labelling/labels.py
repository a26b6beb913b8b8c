"""What a person says about a picture."""

from typing import Literal

from msgspec import Struct, structs

from treadle.data import spelling
from treadle.data.formats.grids import NO_VALUE
from treadle.errors import UserError

MOST_LETTERS = 100


class Shape(Struct, frozen=True, omit_defaults=True):
    """An object in the upright picture's pixels: x1, y1, x2, y2, and any outline as runs of x and y.

    One that is `proposed` has not been accepted yet. Only a draft has such.
    """

    label: str
    box: tuple[float, float, float, float]
    polygons: tuple[tuple[float, ...], ...] = ()
    crowd: bool = False
    proposed: bool = False


class Label(Struct, frozen=True, omit_defaults=True):
    """A picture's class or its `shapes`. Only one that is done counts as a label. `digest` is the file's."""

    state: Literal["done", "draft", "skipped", "unusable"]
    label: str = ""
    shapes: tuple[Shape, ...] = ()
    size: tuple[int, int] = (0, 0)
    digest: str = ""

    def classes(self) -> list[str]:
        """List the class of the picture, or of each accepted object."""
        return [self.label] if self.label else [shape.label for shape in self.shapes if not shape.proposed]

    def renamed(self, names: dict[str, str]) -> "Label":
        shapes = tuple(structs.replace(shape, label=names.get(shape.label, shape.label)) for shape in self.shapes)
        return structs.replace(self, label=names.get(self.label, self.label), shapes=shapes)


def is_done(label: Label | None) -> bool:
    return label is not None and label.state == "done"


def class_name(typed: str, classes: list[str]) -> str:
    """Return the class that a typed name means: one that there is in any spelling, or else a new one."""
    name = spelling.clean(typed)
    if not 0 < len(name) <= MOST_LETTERS:
        raise UserError(f"A class needs a name of 1 to {MOST_LETTERS} letters.")
    if NO_VALUE.fullmatch(name):
        raise UserError(f"A table would read {name} as no class at all. Choose another name.")
    (place,) = spelling.places([name], classes)
    is_a_letter = len(name) == 1 and name.isalpha()  # An alphabet needs both cases.
    return name if place < 0 or is_a_letter else classes[place]
