"""What one reader made of a dataset's files. Only the ledger of the reader that is chosen is told to the user."""

from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from treadle.data.samples import Skips
from treadle.messages import log


class Evidence(IntEnum):
    """How surely the files that a reader found are meant as the dataset's labels."""

    FAINT = 0
    WEAK = 1
    FAIR = 2
    STRONG = 3


@dataclass
class ReadingLog:
    """`read` has the files that were used besides the samples, and `aside` those that were rightly left unused."""

    read: dict[str, None] = field(default_factory=dict)
    aside: set[str] = field(default_factory=set)
    skipped: dict[str, str] = field(default_factory=dict)
    faults: list[tuple[str, str]] = field(default_factory=list)
    messages: dict[str, int] = field(default_factory=dict)

    def absorb(self, other: "ReadingLog") -> None:
        self.read |= other.read
        self.aside |= other.aside
        self.skipped |= other.skipped
        self.faults += other.faults
        self.messages |= other.messages

    def tell(self, skips: Skips) -> None:
        for message, level in self.messages.items():
            log.log(level, message)
        for path, fault in self.faults:
            skips.note(Path(path), fault)
        for path, reason in self.skipped.items():
            skips.add(Path(path), reason)
