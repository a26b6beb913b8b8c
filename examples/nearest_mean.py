"""A job with no gradient steps: it learns the mean of good pictures' features, and measures how far others are."""

from dataclasses import dataclass

import numpy as np
import torch

import treadle
from treadle import jobs


class Distance(jobs.Pooled):
    def __init__(self, spec, pretrained):
        super().__init__(spec, 1, pretrained)
        self.register_buffer("centre", torch.zeros(self.head.in_features))
        self.head = torch.nn.Identity()

    def features(self, images):
        return super().forward(images)

    def forward(self, images):
        return (self.features(images) - self.centre).norm(dim=1)


class MeanDistance(jobs.BatchScoring):
    def score_batch(self, model, pixels, rows):
        return model(jobs.as_floats(pixels)).cpu().numpy()

    def merge(self, results):
        return jobs.Scores({"distance": float(np.concatenate(results).mean()), "samples": len(self.samples)})


@dataclass(frozen=True)
class Oddness(jobs.Prediction):
    distance: float


class NearestMean(jobs.FitJob):
    name = "nearest-mean"
    options = jobs.JobOptions("how far a picture is from the usual one", jobs.BaseRecipe)
    spec_type = jobs.Spec

    def read(self, source, recipe, context, split_names):
        samples = [jobs.Sample(path.relative_to(source).as_posix(), path, None) for path in self.inputs_in(source)]
        return jobs.Dataset(source, {"train": samples}, "pictures")

    def plan(self, recipe, splits, context):
        recipe = recipe.resolve(size=32, tune_backbone="none")
        inputs = jobs.Preprocessing.of(recipe.backbone, recipe.size, splits.train)
        spec = jobs.Spec(backbone=recipe.backbone, network="mean", classes=(), preprocessing=inputs)
        store, train = jobs.whole.scoring_store(spec, splits.train, context)

        def fit(network):
            rows = np.arange(len(train))
            batches = (store.read(batch, context.device) for batch in np.split(rows, rows[64::64]))
            network.centre.copy_(sum(network.features(jobs.as_floats(pixels)).sum(0) for pixels in batches) / len(rows))

        return jobs.FitPlan(recipe, spec, fit, len(train))

    def network(self, spec, pretrained):
        return Distance(spec, pretrained)

    def metrics(self, spec):
        return {"distance": True}

    def evaluation(self, spec, samples, options, context):
        store, kept = jobs.whole.scoring_store(spec, samples, context)
        return MeanDistance(store, kept, options.eval_batch_size, context.device)

    def predict(self, network, spec, inputs, options, context):
        for paths, pixels in jobs.whole.input_batches(spec, inputs, options, context):
            yield from map(Oddness, paths, network(jobs.as_floats(pixels)).tolist())


if __name__ == "__main__":
    run = treadle.train(NearestMean(), "digits", backbone="test_resnet", pretrained=False)
    noise = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    print(treadle.load(run, job=NearestMean()).predict(noise))
