from pathlib import Path

import pytest

from treadle import UserError, jobs
from treadle.config.recipe_file import with_config
from treadle.jobs.classify.recipe import ClassifyRecipe


@pytest.mark.parametrize(
    ("name", "spellings", "value"),
    [
        ("size", [96, "96", "96x96", "96X96", [96, 96]], (96, 96)),
        ("size", ["96x64", (96, 64)], (96, 64)),
        ("betas", ["0.5,0.9", ["0.5", "0.9"], "[0.5, 0.9]", (0.5, 0.9)], (0.5, 0.9)),
        ("milestones", [3, "3", [3]], (3,)),
        ("cache_limit", ["2MB", "2 mb", 2_000_000], 2_000_000),
        ("compile", ["off", False], "off"),
        ("lr", ["auto", None], None),
    ],
)
def test_spellings(name, spellings, value):
    assert {getattr(ClassifyRecipe.parse({name: spelling}), name) for spelling in spellings} == {value}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epocs": 3}, "no option --epocs. Did you mean --epochs"),
        ({"batch_size": 0}, "--batch-size 0: it should be greater than 0"),
        ({"lr": "nan"}, "--lr nan"),
        ({"optimizer": "lion"}, "--optimizer lion: it should be 'sgd'"),
        ({"size": "1x2x3"}, "WIDTHxHEIGHT"),
        ({"epochs": 1, "steps": 1}, "only one of"),
        ({"val_fraction": 0.1, "val_split": "val"}, "excludes"),
    ],
)
def test_mistakes_name_the_option(options, message):
    with pytest.raises(UserError, match=message):
        ClassifyRecipe.parse(options)


def test_options_override_the_file():
    Path("a.yaml").write_text("batch-size: 4\nlr: 1e-3\nepochs: 3\nseed: 1\ncompile: on\n", "utf-8-sig")
    recipe = ClassifyRecipe.parse(with_config("classify", {"config": "a.yaml", "steps": 5, "seed": 2}))
    assert (recipe.batch_size, recipe.lr, recipe.epochs, recipe.steps, recipe.seed) == (4, 0.001, None, 5, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: [", "not valid YAML"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("- 1", "option: value"),
        ("format_version: 4", "Upgrade"),
        ("task: detect", "recipe for detect"),
    ],
)
def test_a_bad_file_is_named(content, message):
    Path("a.yaml").write_text(content)
    with pytest.raises(UserError, match=f"a.yaml.*{message}"):
        with_config("classify", {"config": "a.yaml"})


def test_an_automatic_value_is_read_like_a_users():
    recipe = jobs.CroppingRecipe.parse({"epochs": 3}).resolve(size=32, epochs=9, lr="1e-3", out="~/run")
    assert (recipe.size, recipe.epochs, recipe.lr, recipe.out) == ((32, 32), 3, 1e-3, Path.home() / "run")
    with pytest.raises(ValueError, match="automatic batch_size"):
        recipe.resolve(batch_size=0)


def test_a_resolved_recipe_is_validated_as_a_whole():
    with pytest.raises(UserError, match="excludes"):
        jobs.CroppingRecipe.parse({"val_fraction": 0.1}).resolve(val_split="val", out="run").validated()
