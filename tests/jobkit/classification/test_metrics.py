from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from treadle.data.listing import Samples
from treadle.data.samples import Sample
from treadle.data.sources.store import Store
from treadle.engine.evaluation import evaluate
from treadle.jobkit.classification.evaluation import ClassifyEvaluation
from treadle.jobkit.classification.recipe import ClassificationEvalOptions
from treadle.jobkit.prediction import Compute
from treadle.jobkit.spec import Spec


class Logits(Store):
    def __init__(self, logits):
        self.logits = logits

    def fetch(self, rows):
        return torch.from_numpy(self.logits[rows])


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@given(seed=st.integers(0, 1000), samples=st.integers(1, 60), batch=st.integers(1, 16))
def test_metrics_equal_scikit_learns_at_any_batch_size(seed, samples, batch):
    rng, classes = np.random.default_rng(seed), list("abcdefgh")
    logits, labels = rng.normal(size=(samples, 8)), rng.integers(7, size=samples)
    listed = Samples.of(Sample("", Path(), classes[label], classes[label]) for label in labels)
    compute = Compute({"": lambda values: [values.softmax(1).numpy()]})
    spec, options = Spec.model_construct(classes=classes), ClassificationEvalOptions(eval_batch_size=batch)
    evaluation = ClassifyEvaluation(lambda _: compute, Logits(logits), listed, spec, options, torch.device("cpu"))
    scores = evaluate(torch.nn.Identity(), evaluation)
    guesses, probabilities = logits.argmax(1), torch.tensor(logits).softmax(1).numpy()
    assert scores.metrics == pytest.approx(
        {
            "top1": metrics.accuracy_score(labels, guesses),
            "top5": metrics.top_k_accuracy_score(labels, logits, k=5, labels=range(8)),
            "macro_f1": metrics.f1_score(labels, guesses, average="macro"),
            "loss": metrics.log_loss(labels, probabilities, labels=range(8)),
            "samples": samples,
        }
    )
    expected = np.transpose(metrics.precision_recall_fscore_support(labels, guesses, zero_division=0))
    assert list(scores.per_class) == [classes[i] for i in np.union1d(labels, guesses)]
    ours = [[row[name] for name in ("precision", "recall", "f1", "samples")] for row in scores.per_class.values()]
    np.testing.assert_allclose(ours, expected)
