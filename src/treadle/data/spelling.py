"""Which ways of writing a class's name mean the same class."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from treadle.data.samples import fold_case, portable

# Soft hyphens, marks of direction and the like. Joiners stay, since they are part of Persian's and Hindi's spelling.
INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")


def clean(name: str) -> str:
    """Take out what nobody sees, and put one plain space for any spaces or line breaks."""
    return " ".join(INVISIBLE.sub("", portable(name)).split())


def whole(text: str) -> str:
    """Return a whole number without the decimals that a column of floats gives it.

    Other text stays, 010 and 1.10 too.
    """
    return match[1] if (match := re.fullmatch(r"(-?(?:0|[1-9]\d*))(?:[.,]00?|(?:\.0+)?[eE]\+00)", text)) else text


def key(name: str) -> str:
    """Return a text that is the same for all spellings of one name."""
    return fold_case(whole(clean(name)))


def usual(names: Iterable[str] | Counter[str]) -> dict[str, str]:
    """Map each name to the commonest of its spellings, cleaned, and 0.0 to 0 where both occur.

    Single letters keep their case, as an alphabet needs.
    """
    written, counts, commonest = Counter(names), Counter[str](), dict[str, str]()
    for name, uses in written.items():
        counts[clean(name)] += uses
    for name in sorted(counts, key=lambda name: (name != whole(name), -counts[name], name.swapcase())):
        commonest.setdefault(key(name), name)
    letters = {name: clean(name) for name in written if len(clean(name)) == 1 and clean(name).isalpha()}
    return {name: letters.get(name) or commonest[key(name)] for name in written}


def places(names: Iterable[str], classes: Sequence[str]) -> list[int]:
    """Find each name among the classes: as it is spelt, or else the only one with another spelling of it, or -1."""
    exact, alike = {name: place for place, name in enumerate(classes)}, defaultdict[str, list[int]](list)
    for name, place in exact.items():
        alike[key(name)].append(place)
    only = {spelt: found[0] for spelt, found in alike.items() if len(found) == 1}
    return [exact[name] if name in exact else only.get(key(name), -1) for name in names]
