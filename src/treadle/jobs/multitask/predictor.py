"""Predicting each column of a picture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.arrays import Pixels
from treadle.jobkit.explanations import ExplainedPrediction, Explanation
from treadle.jobkit.prediction import EVIDENCE, Compute, Input, Predictor, fitted_batches
from treadle.jobs.multitask.spec import Head, MultitaskSpec, spans

MOST_TAGS_EXPLAINED = 4


@dataclass(frozen=True)
class Targets(ExplainedPrediction):
    """For each column a label, a number or a list of tags; and for labels and tags, their probabilities."""

    targets: dict[str, Any]
    scores: dict[str, Any]

    def __str__(self) -> str:
        return self.with_warning("  ".join(f"{name} {format_answer(value)}" for name, value in self.targets.items()))


def format_answer(value: str | float | list[str]) -> str:
    return f"{value:.5g}" if isinstance(value, float) else "|".join(value) if isinstance(value, list) else value


class TargetPredictor(Predictor[MultitaskSpec]):
    """Its graph gives each head's probabilities or number and, with the option `embeddings`, the pooled features."""

    spec_type = MultitaskSpec
    network_options = ("embeddings", "explain")

    def predict(self, compute: Compute, inputs: Sequence[Input]) -> Iterator[Targets]:
        stretched = self.spec.preprocessing.stretching(self.context.max_pixels)
        for paths, batch, _ in fitted_batches(inputs, stretched, self.options.eval_batch_size, self.context):
            outputs, flags = self.spec.split_flags(compute(batch))
            for path, pixels, unfamiliar, *answers in zip(paths, batch, flags, *outputs, strict=True):
                prediction = self._prediction(compute, path, pixels, answers)
                yield replace(
                    prediction, unsure=self._is_unsure(prediction, unfamiliar), unfamiliar=self.known(unfamiliar)
                )

    def _is_unsure(self, prediction: Targets, unfamiliar: bool) -> bool | None:
        least = self.spec.sure_columns(self.options.threshold)
        if not least:
            return self.known(unfamiliar)
        return unfamiliar or any(prediction.scores[name] < score for name, score in least.items())

    def _prediction(self, compute: Compute, path: Path | None, pixels: Pixels, outputs: list[np.ndarray]) -> Targets:
        embedding = outputs.pop() if self.options.embeddings else None
        heads, thresholds = self.spec.heads, self.spec.class_thresholds(self.options.threshold)
        answers: dict[str, Any] = {}
        scores: dict[str, Any] = {}
        for head, span, values in zip(heads, spans(heads), outputs, strict=True):
            if head.kind == "number":
                answers[head.name] = float(values)
            elif head.kind == "class":
                answers[head.name], scores[head.name] = head.labels[int(values.argmax())], float(values.max())
            else:
                scores[head.name] = dict(zip(head.labels, values.tolist(), strict=True))
                answers[head.name] = list(compress(head.labels, values >= thresholds[span]))
        explanations = self._explain(compute, pixels, answers, scores) if self.options.explain else ()
        return Targets(path, answers, scores, embedding=embedding, explanations=explanations)

    def _explain(
        self, compute: Compute, pixels: Pixels, answers: dict[str, Any], scores: dict[str, Any]
    ) -> tuple[Explanation, ...]:
        asked = [
            (f"{head.name} {caption}", span.start + place)
            for head, span in zip(self.spec.heads, spans(self.spec.heads), strict=True)
            for caption, place in _worth_explaining(head, answers[head.name], scores.get(head.name))
        ]
        captions, numbers = zip(*asked, strict=True)
        return tuple(map(Explanation, captions, compute(pixels, numbers, part=EVIDENCE)))


def _worth_explaining(head: Head, answer: Any, scores: Any) -> Iterator[tuple[str, int]]:
    """Give the caption of each of a head's answers, and the place of its output within the head."""
    if head.kind == "class":
        yield answer, head.labels.index(answer)
    elif head.kind == "number":
        yield format_answer(answer), 0
    else:
        likeliest = sorted(scores, key=lambda tag: -scores[tag])
        for tag in [tag for tag in likeliest if tag in answer][:MOST_TAGS_EXPLAINED] or likeliest[:1]:
            yield f"{'' if answer else 'not '}{tag} {scores[tag]:.3f}", head.labels.index(tag)


PREDICTOR = TargetPredictor
