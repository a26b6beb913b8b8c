"""What the network's outputs mean, head by head."""

from collections.abc import Sequence
from operator import itemgetter

from torch import Tensor

from treadle.jobs.multitask.spec import Head, spans
from treadle.nn import evidence


def to_answers(heads: Sequence[Head], outputs: Tensor) -> tuple[Tensor, ...]:
    """Give each head's part of a batch of outputs: probabilities, or a number in its column's unit."""
    parts = zip(heads, outputs.split([head.width for head in heads], 1), strict=True)
    return tuple(_to_answer(head, part) for head, part in parts)


def evidence_target(heads: Sequence[Head], number: int) -> evidence.OutputSelector:
    """Give the value that explains the output with this number."""
    head, span = next((head, span) for head, span in zip(heads, spans(heads), strict=True) if number < span.stop)
    match head.kind:
        case "class":
            return evidence.for_class(number - span.start, span)
        case "number":
            # Outputs are deviations from the column's mean, so this is what moved the answer away from that.
            return lambda outputs: outputs[number].abs()
        case "tags":
            return itemgetter(number)


def _to_answer(head: Head, outputs: Tensor) -> Tensor:
    match head.kind:
        case "class":
            return outputs.softmax(1)
        case "number":
            return outputs[:, 0] * head.std + head.mean
        case "tags":
            return outputs.sigmoid()
