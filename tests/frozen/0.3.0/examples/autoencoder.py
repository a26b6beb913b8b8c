"""A job from outside the package. It gets the cache, resuming, processes, the report and export like the others."""

import math
from dataclasses import dataclass

import numpy as np

import treadle
from treadle import jobs


class Autoencoder(jobs.Pooled):
    """A backbone pools the picture into one vector, and a linear layer paints it again."""

    def __init__(self, spec, pretrained):
        super().__init__(spec, 3 * math.prod(spec.preprocessing.size), pretrained)

    def forward(self, images):
        return super().forward(images).float().sigmoid().reshape(images.shape)


def errors(model, images):
    return (model(images) - images).square().mean((1, 2, 3))


class SquaredError(jobs.Objective):
    def __call__(self, model, batch, counts):
        return {"loss": errors(model, batch["images"]).sum() / counts["samples"]}


class PeakSignalToNoise(jobs.BatchScoring):
    def score_batch(self, model, pixels, rows):
        return errors(model, jobs.as_floats(pixels)).cpu().numpy()

    def merge(self, results):
        return jobs.Scores({"psnr": -10 * math.log10(np.concatenate(results).mean()), "samples": len(self.samples)})


@dataclass(frozen=True)
class Novelty(jobs.Prediction):
    error: float


class Autoencode(jobs.Job):
    name = "autoencode"
    options = jobs.JobOptions("how unlike its training pictures a picture is", jobs.CroppingRecipe)
    spec_type = jobs.Spec

    def read(self, source, recipe, context, split_names):
        samples = [jobs.Sample(path.relative_to(source).as_posix(), path, None) for path in self.inputs_in(source)]
        return jobs.Dataset(source, {"train": samples}, "pictures")

    def plan(self, recipe, splits, context):
        recipe = recipe.resolve(size=(32, 32), batch_size=32, epochs=5, flip="none", lr=0.01)
        inputs = jobs.Preprocessing.of(recipe.backbone, recipe.size, splits.train)
        spec = jobs.Spec(backbone=recipe.backbone, network="linear", classes=(), preprocessing=inputs)
        store, train = jobs.whole.training_store(recipe, spec, splits.train, context)
        pipeline = jobs.whole.pipeline(recipe, store, len(train))
        return jobs.Plan.of(recipe, spec, pipeline, SquaredError(), len(train))

    def network(self, spec, pretrained):
        return Autoencoder(spec, pretrained)

    def metrics(self, spec):
        return {"psnr": False}

    def evaluation(self, spec, samples, options, context):
        store, kept = jobs.whole.scoring_store(spec, samples, context)
        return PeakSignalToNoise(store, kept, options.eval_batch_size, context.device)

    def predict(self, network, spec, inputs, options, context):
        for paths, pixels in jobs.whole.input_batches(spec, inputs, options, context):
            yield from map(Novelty, paths, errors(network, jobs.as_floats(pixels)).tolist())


if __name__ == "__main__":
    run = treadle.train(Autoencode(), "digits", backbone="test_resnet", pretrained=False, epochs=2)
    noise = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    print(treadle.load(run, job=Autoencode()).predict(noise))
