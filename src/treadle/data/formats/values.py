"""Which cells of a table mean the same, and which mean nothing."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

from treadle.data.samples import folded

# As spreadsheets, R, pandas and databases write them. None and Nan are left to be names.
NO_VALUE = re.compile(r"|#?N/?A|#?n/a|<NA>|NaN|nan|NULL|null|#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|NV)")
FLAGS = {"0": 0, "1": 1, "-1": -1, "false": 0, "true": 1}


def whole(text: str) -> str:
    """A whole number without the decimals that a column of floats gives it. Other text stays, 010 and 1.10 too."""
    return match[1] if (match := re.fullmatch(r"(-?(?:0|[1-9]\d*))(?:[.,]00?|(?:\.0+)?[eE]\+00)", text)) else text


def key(label: str) -> str:
    """The same for spellings of one label."""
    return folded(whole(label))


def flag(cell: str) -> int | None:
    return FLAGS.get(key(cell.replace("\N{MINUS SIGN}", "-")))


def missing(labels: Collection[str]) -> set[str]:
    """Those that say that there is no value. Among codes of two letters, NA is one."""
    found = {label for label in labels if NO_VALUE.fullmatch(label)}
    others = set(labels) - found
    return found - {"NA"} if others and all(re.fullmatch("[A-Z]{2}", label) for label in others) else found


def labels(cells: list[str]) -> list[str]:
    """Each cell in its usual spelling, and empty where it says that there is no value."""
    nothing = missing(set(cells))
    spellings = usual_spellings(cell for cell in cells if cell not in nothing)
    return [spellings.get(cell, "") for cell in cells]


def usual_spellings(words: Iterable[str]) -> dict[str, str]:
    """Each word's commonest letter case among them, and 0 for 0.0 where both occur.

    Single letters keep their case, as an alphabet needs.
    """
    counts, usual = Counter(words), dict[str, str]()
    for word in sorted(counts, key=lambda word: (word != whole(word), -counts[word], word.swapcase())):
        usual.setdefault(key(word), word)
    return {word: usual[key(word)] if len(word) > 1 or word.isdigit() else word for word in counts}
