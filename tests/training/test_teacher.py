"""`--teacher` and `--unlabelled`, in every job that takes them."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import treadle
from tests.host_reads import steps_must_stay_on_the_device
from tests.simulator import real_or_simulated
from tests.support import COLOURS, TINY, CrashAt, history, photo, same, untimed, weights, write_photos
from treadle.errors import UserError
from treadle.jobkit.classification.objective import CrossEntropy
from treadle.jobkit.teaching import Distillation, TaughtJob
from treadle.jobs import registry

pytestmark = pytest.mark.xdist_group("teacher")
TAUGHT = [name for name in registry.NAMES if isinstance(registry.job_named(name), TaughtJob)]
every_job = pytest.mark.parametrize("task", TAUGHT)
SETTINGS = {"classify": {"mixup": 0.4}, "segment": {"network": "light"}}
ACCURACY = {"classify": "top1", "segment": "pixel_accuracy"}


def write_dataset(task, root, seed, train, val=2, looks=COLOURS):
    """Pictures of one colour each. In training, the classes have the colours in `looks`."""
    for split, number, colours in (("train", train, looks), ("val", val, COLOURS)):
        seed += 1000
        if task == "classify":
            write_photos(root / split, number, seed, colours)
            continue
        rng = np.random.default_rng(seed)
        for kind in ("images", "masks"):
            (root / kind / split).mkdir(parents=True)
        for value, (name, colour) in enumerate(colours.items()):
            for index in range(number):
                photo(rng, colour).save(root / "images" / split / f"{name}{index}.png")
                Image.new("L", (40, 30), value).save(root / "masks" / split / f"{name}{index}.png")
    return root


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """For each job: a teacher that knows the colours, and a dataset whose few labelled pictures are all grey."""
    folder = tmp_path_factory.mktemp("teacher")
    write_photos(folder / "extra", 10, seed=1)
    for task in TAUGHT:
        write_dataset(task, folder / task / "grey", 2, train=1, looks=dict.fromkeys(COLOURS, (128, 128, 128)))
        data, out = write_dataset(task, folder / task / "data", 3, train=3), folder / task / "teacher"
        treadle.train(task, data, **TINY | SETTINGS[task] | {"size": 64}, steps=40, epoch_steps=40, lr=3e-3, out=out)
    return folder


def train(home, task, data="grey", **options):
    usual = {"teacher": home / task / "teacher", "unlabelled": home / "extra", "steps": 3, "out": "run"}
    return treadle.train(task, home / task / data, **TINY | SETTINGS[task] | usual | options)


@every_job
def test_a_student_learns_from_unlabelled_pictures_what_its_labels_do_not_show(home, task, said):
    run = train(home, task, steps=40, epoch_steps=40, lr=3e-3)
    assert run.metrics[ACCURACY[task]] > 0.95
    assert "Adding 30 unlabelled pictures to 3 labelled ones." in said.text


@every_job
def test_it_resumes_bit_identically_after_its_sources_have_moved(home, task, said):
    with steps_must_stay_on_the_device():
        whole = train(home, task, accumulate=2, save_every=1, cache_limit=0, workers=0)
    with pytest.raises(ZeroDivisionError):
        train(home, task, accumulate=2, save_every=1, out="broken", extensions=[CrashAt(2)])
    teacher, extra = shutil.copytree(home / task / "teacher", "moved"), shutil.copytree(home / "extra", "extra")
    resumed = train(home, task, accumulate=2, save_every=1, out="broken", teacher=teacher, unlabelled=extra)
    assert "Resuming from step 1" in said.text
    assert same(weights(resumed), weights(whole))
    assert untimed(history(resumed)) == untimed(history(whole))

    shutil.rmtree(teacher)
    assert treadle.load(resumed, device="cpu").evaluate(home / task / "grey").metrics == resumed.metrics


@every_job
def test_its_step_is_captured_on_cuda(home, task, said):
    with real_or_simulated("cuda") as gpu:
        run = train(home, task, device="cuda", deterministic=True, steps=1, eval_every=0, batch_size=2, workers=0)
    assert math.isfinite(history(run)[0]["train/teacher_loss"])
    assert "cannot be captured" not in said.text
    assert gpu is None or gpu.counts["replay"]


@every_job
def test_check_shows_the_pictures_that_would_train(home, task):
    sources = {"teacher": home / task / "teacher", "unlabelled": home / "extra"}
    found = treadle.check(task, home / task / "grey", **sources, device="cpu", size=32, out="run")
    assert np.ptp(np.asarray(Image.open(found.sheet)), axis=2).max() > 100


def test_the_loss_is_half_the_labels_and_half_the_softened_divergence():
    logits, theirs = np.array([[2.0, 0, -1], [0, 1, 0]]), np.array([[0.0, 3, 1], [1, 1, -2]])
    targets = torch.tensor([[0.25, 0, 0], [0, 0, 1]])  # The first is a blend with a picture that has no label.
    job = registry.job_named("classify")
    batch = job.with_teacher_labels({"images": torch.tensor(logits), "targets": targets}, torch.tensor([[1], [0]]))
    batch["teacher_logits"] = torch.tensor(theirs)
    objective = Distillation(job, CrossEntropy(0, 0))

    def softmax(values):
        return np.exp(values) / np.exp(values).sum(1, keepdims=True)

    labelled = -(np.array([[0.25, 0.75, 0], [0, 0, 1]]) * np.log(softmax(logits))).sum(1).mean()
    divergence = (softmax(theirs / 2) * np.log(softmax(theirs / 2) / softmax(logits / 2))).sum(1).mean()
    loss = objective(lambda images: images, batch, objective.counts(batch))["loss"]
    assert float(loss) == pytest.approx((labelled + 4 * divergence) / 2)


def test_classes_go_by_name_and_the_teacher_may_know_more(home):
    data = Path(shutil.copytree(home / "classify/grey", "data"))
    for split in ("train", "val"):
        shutil.rmtree(data / split / "blue")
    assert train(home, "classify", data.resolve(), steps=30, epoch_steps=30, lr=3e-3).metrics["top1"] == 1
    (data / "train/red").rename(data / "train/reed")
    with pytest.raises(UserError, match=r"does not know reed\..* Did you mean red"):
        train(home, "classify", data.resolve(), out="other")


def test_validation_sees_nothing_that_trained_the_student_or_its_teacher(home, said):
    data = Path(shutil.copytree(home / "classify/grey", "data")).resolve()
    shutil.copy(home / "classify/data/train/red/0.png", data / "val/red/seen.png")
    extra = Path(shutil.copytree(home / "extra", "extra"))
    for number, source in enumerate([data / "val/blue/0.png", data / "train/blue/0.png", extra / "red/0.png"]):
        shutil.copy(source, extra / f"copy{number}.png")
    (extra / "broken.png").write_bytes(b"not a picture")
    train(home, "classify", data, unlabelled=extra, steps=1)
    assert "Not validating on 1 file that trained --teacher: val/red/seen.png" in said.text
    assert "Not training on 1 unlabelled file, excluded or like one that scores the run: copy0.png" in said.text
    assert "Adding 30 unlabelled pictures" in said.text
    assert "broken.png" in Path("run/skipped.csv").read_text()


def test_a_run_does_not_go_on_with_another_teacher_or_other_pictures(home):
    extra = Path(shutil.copytree(home / "extra", "extra"))
    run = train(home, "classify", unlabelled=extra, steps=1)
    with pytest.raises(UserError, match="began with another --teacher"):
        train(home, "classify", unlabelled=extra, teacher=shutil.copy(run.model, "other.safetensors"))
    with pytest.raises(UserError, match=r"--teacher was .* and is now not set"):
        train(home, "classify", unlabelled=None, teacher=None)
    (extra / "red/3.png").unlink()
    with pytest.raises(UserError, match=r"removed red/3\.png"):
        train(home, "classify", unlabelled=extra)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teacher": None}, "--unlabelled needs a --teacher"),
        ({"teacher": "nowhere"}, "no model at nowhere"),
        ({"teacher": "{}/segment/teacher"}, "a model of the job segment"),
        ({"unlabelled": "nowhere"}, "not a folder with pictures"),
        ({"cache_features": "on"}, "does not work with --teacher"),
        ({"out": "{}/classify/teacher", "overwrite": True}, "holds the teacher"),
    ],
)
def test_what_cannot_work_is_named(home, options, message):
    with pytest.raises(UserError, match=message):
        train(
            home,
            "classify",
            **{name: own.format(home) if isinstance(own, str) else own for name, own in options.items()},
        )
    assert (home / "classify/teacher/best.safetensors").exists()
