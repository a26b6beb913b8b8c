from pathlib import Path

import pytest

from tests.data.support import labels
from treadle import UserError


def read(*names, asked=()):
    for name in names:
        path = Path("data", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir() if name.endswith("/") else path.touch()
    return {split: list(own.values()) for split, own in labels(splits=asked).items()}


def test_debris_and_empty_folders_are_no_classes():
    debris = ["__MACOSX/cat/1.jpg", ".git/a/1.png", "cat/._1.jpg", "cat/notes.txt", "cat/.cache/1.jpg", "bird/"]
    assert read("cat/1.jpg", "dog/young/2.PNG", *debris) == {"": ["cat", "dog"]}


def test_a_class_may_be_called_train():
    assert read("train/1.jpg", "bus/1.jpg") == {"": ["bus", "train"]}


@pytest.mark.parametrize("wrapper", ["", "archive/"])
def test_splits(wrapper):
    names = ["Train/cat/1.jpg", "Train/dog/1.jpg", "VALID/dog/1.jpg", "test/unlabelled.jpg"]
    assert read(*(wrapper + name for name in names)) == {"Train": ["cat", "dog"], "VALID": ["dog"]}


def test_splits_of_other_names_when_asked_for():
    assert read("fit/cat/1.jpg", "dev/cat/1.jpg", asked=["fit"]) == {"dev": ["cat"], "fit": ["cat"]}


def test_links_are_followed_but_not_in_a_circle():
    read("cat/1.jpg")
    Path("data/dog").symlink_to("cat")
    Path("data/cat/up").symlink_to("..")
    assert read() == {"": ["cat", "dog"]}


def test_loose_images_are_no_dataset():
    with pytest.raises(UserError, match="Found no labelled images"):
        read("1.jpg", "2.jpg")
