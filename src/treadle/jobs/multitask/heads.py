"""Deciding what to learn from a table: a head for each column, or group of columns."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from treadle.data import spelling
from treadle.data.formats.grids import flag
from treadle.data.related.stated import GROUP_COLUMN
from treadle.errors import UserError, did_you_mean
from treadle.jobkit.trust.stored import UNFAMILIAR, UNSURE
from treadle.jobs.multitask.spec import Head, Kind
from treadle.jobs.multitask.targets import TAG_SEPARATORS, Entry, is_number, read_numbers, tags
from treadle.messages import count, log, some

KINDS: tuple[Kind, ...] = ("class", "number", "tags")
ID_NAME = re.compile(r"(^|[\W_])(id|idx|uuid|index|file|filename|path|url)$|^unnamed", re.IGNORECASE)
CLASS_NAME = re.compile(r"label|class|type|categor|kind", re.IGNORECASE)
# Whole numbers with this few values could as well be codes of classes; with fewer still, they are taken to be.
MOST_CODES, USUAL_CODES = 20, 3
# A column of numbers with a few cells that are not has typos, and is no column of classes.
SHARE_THAT_MAKES_NUMBERS = 0.8
FEWEST_ROWS_TO_TELL_AN_ID = 20


def choose(entries: Sequence[Entry], targets: Sequence[str], group_by: str | None) -> tuple[Head, ...]:
    """Choose the heads that `targets` asks for, or else one for each column that can be learnt."""
    columns = entries[0].columns
    heads = [_parse_head(target, entries) for target in targets] or _infer_heads(
        [column for column in columns if column.casefold() != (group_by or "").casefold()], entries
    )
    if not heads or len({head.name for head in heads}) < len(heads):
        raise UserError(f"Choose what to learn from {entries[0].table} with --targets, each once: {some(columns, 20)}.")
    return tuple(heads)


def spelt(name: str, columns: Sequence[str], option: str) -> str:
    for column in columns:
        if column.casefold() == name.strip().casefold():
            return column
    raise UserError(f"{option} {name}: the table's columns are {some(columns, 20)}.{did_you_mean(name, columns)}")


def _parse_head(target: str, entries: Sequence[Entry]) -> Head:
    match = re.fullmatch(r"(.+?)(?::(class|number|tags))?(?::(\d*\.?\d+))?", target)
    assert match
    name, kind, weight = match[1], next((k for k in KINDS if k == match[2]), None), float(match[3] or 1)
    columns = entries[0].columns
    if "+" in name and name.casefold() not in map(str.casefold, columns):
        group, _, members = name.rpartition("=")
        flags = [spelt(member, columns, "--targets") for member in members.split("+")]
        return _of_flags(group or _group_name(flags), flags, entries, weight)
    column = spelt(name, columns, "--targets")
    return _head(column, kind or _kind(column, entries), entries, weight)


def _infer_heads(columns: Sequence[str], entries: Sequence[Entry]) -> list[Head]:
    usable = []
    for column in columns:
        if reason := _why_useless(column, _values(column, entries)):
            log.info(f"Leaving out {column}, which {reason}.")
        else:
            usable.append(column)
    flags = [column for column in usable if None not in map(flag, set(_values(column, entries)))]
    flags = flags if len(flags) > 1 else []
    heads = [_head(column, _kind(column, entries), entries) for column in usable if column not in flags]
    return [*heads, _of_flags(_group_name(flags), flags, entries)] if flags else heads


def _of_flags(name: str, columns: list[str], entries: Sequence[Entry], weight: float = 1) -> Head:
    """Make a head from columns of flags.

    CelebA writes no as -1. CheXpert has 0 for that, and -1 where the reader was unsure.
    """
    uses = Counter(flag(value) for column in columns for value in _values(column, entries))
    head = Head(name=name, kind="tags", labels=tuple(columns), weight=weight)
    if uses[-1] and uses[0]:
        log.warning(
            f"Taking -1 as unknown in {count(uses[-1], 'cell')} of {some(columns)}, like an empty cell, since 0 means "
            "no there. Write 0 or 1 to learn from them, or pass --targets COLUMN:class."
        )
    elif uses[-1]:
        log.info(f"Taking -1 as no in {some(columns)}, which have no 0.")
        return head.model_copy(update={"minus_one": "no"})
    return head


def is_named_like_an_id(column: str) -> bool:
    return bool(ID_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column))) and not CLASS_NAME.search(column)


def _why_useless(column: str, values: list[str]) -> str:
    distinct = set(values)
    if len({spelling.key(value) if len(value) > 1 else value for value in distinct}) < 2:
        return "has one value" if distinct else "is empty"
    if column in (UNSURE, UNFAMILIAR):
        return "is one of predict's flags"
    if is_named_like_an_id(column) or GROUP_COLUMN.fullmatch(column):
        return "is named like an id"
    if len(values) >= FEWEST_ROWS_TO_TELL_AN_ID:
        if all(value.isdigit() for value in distinct):
            # Row numbers, less those of the rows that are held out.
            counts_rows = len(distinct) == len(values) and np.median(np.diff(sorted(map(int, distinct)))) == 1
            return "counts the rows" if counts_rows else ""
        if _share_of_numbers(values) < SHARE_THAT_MAKES_NUMBERS:
            separator = _separator(values)
            uses = Counter(tag for value in values for tag in (tags(value, separator) if separator else [value]))
            return "looks like an id" if 2 * len(uses) > uses.total() else ""
    return ""


def _kind(column: str, entries: Sequence[Entry]) -> Kind:
    values = _values(column, entries)
    is_listed = any(re.search(r"[|;]|,.*,", value) and not is_number(value) for value in values)
    if is_listed or _share_of_numbers(values) < SHARE_THAT_MAKES_NUMBERS:
        words = {word for value in values for word in value.split()}
        if _separator(values):
            return "tags"
        if len(set(values)) > len(words):
            log.warning(
                f"{column} is ambiguous, and is read as classes. If spaces part tags, pass --targets {column}:tags."
            )
        return "class"
    distinct = {value for value in read_numbers(entries, column) if not np.isnan(value)}
    if not all(value.is_integer() for value in distinct):
        return "number"
    kind: Kind = "class" if CLASS_NAME.search(column) or len(distinct) <= USUAL_CODES else "number"
    if len(distinct) > 2 and (kind == "class" or len(distinct) <= MOST_CODES):
        other = "number" if kind == "class" else "class"
        log.warning(
            f"{column} is ambiguous, with {count(len(distinct), 'whole number')}, and is read as a {kind}. "
            f"--targets {column}:{other} chooses otherwise."
        )
    return kind


def _head(column: str, kind: Kind, entries: Sequence[Entry], weight: float = 1) -> Head:
    values = _values(column, entries)
    if not values:
        raise UserError(f"The column {column} is empty in the training data. Leave it out of --targets.")
    if kind == "number":
        found = read_numbers(entries, column)
        return Head(name=column, kind=kind, weight=weight, mean=np.nanmean(found), std=np.nanstd(found) or 1)
    separator = _separator(values) or " " if kind == "tags" else ""
    words = [word for value in values for word in (tags(value, separator) if separator else [value])]
    labels = sorted(set(spelling.usual(words).values()))
    return Head(name=column, kind=kind, weight=weight, labels=tuple(labels), separator=separator)


def _values(column: str, entries: Sequence[Entry]) -> list[str]:
    return [value for entry in entries if (value := entry[column])]


def _share_of_numbers(values: Sequence[str]) -> float:
    return sum(map(is_number, values)) / max(1, len(values))


def _separator(values: Sequence[str]) -> str:
    return next((mark for mark in TAG_SEPARATORS if any(mark in value for value in values)), "")


def _group_name(flags: list[str]) -> str:
    """Find what the names share before an underscore, as `has` of has_cat and has_dog."""
    prefixes = {name.partition("_")[0] for name in flags}
    return prefixes.pop() if len(prefixes) == 1 else "tags"
