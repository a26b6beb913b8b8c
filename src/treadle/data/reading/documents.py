"""JSON and XML files, in any encoding, with one message for each way in which they can be broken."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec

from treadle.data.reading.tree import MALFORMED, Tree, describe_malformed
from treadle.errors import UserError

# Python writes these for numbers that JSON has no spelling of.
NOT_FINITE = re.compile(rb"(?<=[:,\[\s])(?:NaN|-?Infinity)(?=\s*[,\]}])")
# Many tools declare UTF-8 whatever they write.
DECLARED = re.compile(rb"""<\?xml[^>]+encoding=["'](?!utf|unicode)([\w-]+)""", re.IGNORECASE)


def json(tree: Tree, path: Path, kind: str, schema: Any = Any) -> Any:
    """Parse the file as `schema`. Fields that the schema lacks are passed over and take no memory."""
    content = tree.read(path)
    if not content.isascii() or b"\0" in content:  # A large file is spared two copies.
        content = tree.decoded(content, path).encode()
    return parse(content, path, kind, schema)


def parse(content: bytes, where: object, kind: str, schema: Any = Any) -> Any:
    try:
        try:
            return msgspec.json.decode(content, type=schema, strict=False)
        except msgspec.DecodeError:
            if not NOT_FINITE.search(content):
                raise
            return msgspec.json.decode(NOT_FINITE.sub(b"null", content), type=schema, strict=False)
    except RecursionError:
        raise invalid(where, kind, "it is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise invalid(where, kind, error) from None


def xml(tree: Tree, path: Path) -> ElementTree.Element:
    content = tree.read(path)
    declared = DECLARED.match(content)
    try:
        written = content.decode(declared[1].decode()) if declared else tree.decoded(content, path)
        return ElementTree.fromstring(written.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(f"{path} is not valid XML ({error}). Repair or remove it.") from None


@contextmanager
def interpreting(path: Path, kind: str) -> Iterator[None]:
    """Turn errors about a file's content into one message.

    For going through a parsed file, which may lack a field or have one of another type.
    """
    try:
        yield
    except MALFORMED as error:
        raise invalid(path, kind, error) from None


def invalid(where: object, kind: str, problem: object) -> UserError:
    described = describe_malformed(problem)
    return UserError(f"{where} is not a valid {kind} file: {described}. Repair it, or export it again.")
