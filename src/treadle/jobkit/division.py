"""Dividing a run's data into what trains and what scores it, so that neither shows what the other has."""

from dataclasses import replace
from typing import Any

import numpy as np

from treadle.config.options import flag
from treadle.config.recipe import BaseRecipe, TaughtRecipe
from treadle.data import joining, splits
from treadle.data.arrays import Flags
from treadle.data.holding_out import HoldOut
from treadle.data.listing import Samples
from treadle.data.reading import unused
from treadle.data.samples import UNSPLIT
from treadle.data.scan import scan_samples
from treadle.data.splits import Splits
from treadle.errors import UserError
from treadle.jobkit import datasets
from treadle.jobkit.datasets import RunData
from treadle.messages import count, log, some


def divide(data: RunData, rule: HoldOut) -> tuple[Splits[Any], BaseRecipe]:
    """Choose the splits, and resolve the recipe's options for them."""
    job, recipe, context, dataset = data.job, data.recipe, data.context, data.dataset
    name, run = data.training_split(), None if recipe.overwrite else recipe.out
    train = datasets.usable(job, dataset, [name], context, run)
    val_name = None if recipe.val_fraction is not None else data.validation_split()
    used = [name] if recipe.val_data or val_name is None else [name, val_name]
    has_val = val_name is not None and (bool(recipe.val_data) or val_name != name)
    if recipe.val_split and not has_val:
        raise UserError(f"--val-split {recipe.val_split} is the training split. Choose another, or use --val-fraction.")
    test = next((split for split in dataset.splits if splits.role(split) == "test" and split not in used), "")
    scores_test = bool(test) and not has_val and not rule.ungrouped
    unused.account_for_run(dataset, used + [test] * scores_test, bool(recipe.train_split or context.layout), context)
    data.relations.statements.require_asked(train)

    divided = Splits(train, train[:0], dataset.layout, test=test, rule=rule)
    if test and not rule.ungrouped:
        divided = _without_test_files(data, divided, scores_test)
    recipe = recipe.resolve(train_split=name or None)
    if has_val:
        val = datasets.usable(job, data.other, [val_name or UNSPLIT], context, run)
        divided, recipe = _with_given_val(data, divided, val), recipe.resolve(val_split=val_name or None)
    else:
        recipe = recipe.resolve(val_fraction=job.val_fraction(divided.train))
        divided = _with_held_out_val(data, divided, recipe.val_fraction)
    if not (train := data.exclusions.from_training(divided.train)):
        raise datasets.nothing_left(recipe)
    return replace(divided, train=train), recipe


def with_unlabelled(data: RunData, divided: Splits[Any]) -> Splits[Any]:
    """Add one copy of each new picture under `--unlabelled`, unless it is excluded or like one that scores the run."""
    if not (isinstance(data.recipe, TaughtRecipe) and data.recipe.unlabelled):
        return divided
    if not (listed := data.unlabelled.splits.get(UNSPLIT)) or not (found := scan_samples(listed, data.context)):
        raise UserError(
            f"--unlabelled {data.recipe.unlabelled} is not a folder with pictures that can be read. Give one."
        )
    found = found[np.sort(np.unique(found.digests, return_index=True)[1])]
    found = data.exclusions.from_training(found.where(~np.isin(found.digests, divided.train.digests)))
    withheld = np.isin(found.digests, divided.val.digests)
    if not divided.rule.ungrouped:
        withheld |= data.relations.related(found, divided.val)
        for name, samples in (item for dataset in data.whole for item in dataset.splits.items()):
            if splits.is_for_scoring(name):
                withheld |= data.relations.related(found, datasets.inspect_quietly(data.job, samples, data.context))
            elif excluded := data.exclusions.listed(Samples.of(samples)):
                withheld |= np.isin(found.digests, datasets.inspect_quietly(data.job, excluded, data.context).digests)
    if names := list(found[withheld].names()):
        files = count(len(names), "unlabelled file")
        log.info(f"Not training on {files}, excluded or like one that scores the run: {some(names)}.")
    new = found.where(~withheld)
    log.info(f"Adding {count(len(new), 'unlabelled picture')} to {count(len(divided.train), 'labelled one')}.")
    return replace(divided, unlabelled=new)


def _without_test_files(data: RunData, divided: Splits[Any], scores_test: bool) -> Splits[Any]:
    if scores_test:
        test = datasets.usable(data.job, data.dataset, [divided.test], data.context)
    else:
        test = datasets.inspect_quietly(data.job, data.dataset.splits[divided.test], data.context)
    if np.isin(divided.train.digests, test.digests).all():
        log.info(f"The split {divided.test} has every training file, so it is no test.")
        return replace(divided, test="")
    divided = _without_copies_of(test, f"the split {divided.test}", divided)
    return replace(divided, tested=_group(data, test, divided.rule, is_training=False)) if scores_test else divided


def _with_given_val(data: RunData, divided: Splits[Any], val: Samples[Any]) -> Splits[Any]:
    rule = divided.rule
    trained_parents = np.isin(val.digests, rule.barred)
    if names := list(val[trained_parents].names()):
        outcome = " None is left, so the model will not be evaluated." * bool(trained_parents.all())
        files = count(len(names), "file")
        log.warning(f"Not validating on {files} that trained {_parents(data.recipe)}: {some(names)}.{outcome}")
    val = val.where(~trained_parents)
    if np.isin(divided.train.digests, val.digests).all():
        raise UserError(
            "Every training file is in the validation data too. Give separate --val-data, or use --val-fraction."
        )
    divided = _without_copies_of(val, "validation", divided)
    lacking = joining.lack_validation(data.dataset, divided.train) & (data.recipe.val_data is None)
    train = _group(data, divided.train, rule, is_training=True, holds_out=bool(lacking.any()))
    divided = replace(divided, train=train, val=_group(data, val, rule, is_training=False), grouped=train)
    return _with_more_val(data, divided, lacking) if lacking.any() else divided


def _with_more_val(data: RunData, divided: Splits[Any], lacking: Flags) -> Splits[Any]:
    """Hold out from the datasets that have no validation split, or the score would say nothing about them."""
    train = divided.train
    free = train[~np.isin(train.groups, train.groups[~lacking])]
    held = free[divided.rule.marks(free, data.job.val_fraction(free))] if free else free
    if not held:
        return divided
    log.info(f"Holding out {count(len(held), 'more sample')} from the datasets without a validation split.")
    rest = train[~np.isin(train.digests, held.digests)]
    return replace(divided, train=rest, val=Samples.joined([divided.val, held]), held_out=True)


def _with_held_out_val(data: RunData, divided: Splits[Any], fraction: float) -> Splits[Any]:
    rule, recipe = divided.rule, data.recipe
    train = _group(data, divided.train, rule, is_training=True)
    held = rule.marks(train, fraction)
    if fraction and (seen := int(np.isin(train.digests, rule.barred).sum())):
        log.info(f"{_parents(recipe)} was trained on {seen:,} of these samples, so they cannot validate.")
    elif fraction and recipe.group_by and not held.any() and not rule.ungrouped:
        raise UserError(
            f"--group-by {recipe.group_by} leaves no group to hold out, since each has most of a class or of the "
            "data. Group by something finer, or give --val-data."
        )
    if held.any():
        log.info(f"Holding out {held.sum():,} of {count(len(train), 'sample')} for validation, as listed in split.csv.")
    elif data.job.val_fraction(train):
        log.warning("No samples are held out for validation, so the model will not be evaluated.")
    return replace(divided, train=train.where(~held), val=train[held], held_out=bool(held.any()), grouped=train)


def _without_copies_of(scored: Samples[Any], whose: str, divided: Splits[Any]) -> Splits[Any]:
    """Leave out of training any file that is among the `scored` too, under whatever name."""
    leaking = np.isin(divided.train.digests, scored.digests)
    if leaks := tuple(divided.train[leaking].names()):
        log.warning(f"Not training on {count(len(leaks), 'file')} that {whose} has too: {some(leaks)}.")
    return replace(divided, train=divided.train.where(~leaking), leaks=divided.leaks + leaks)


def _group(
    data: RunData, samples: Samples[Any], rule: HoldOut, is_training: bool, holds_out: bool = True
) -> Samples[Any]:
    """Give samples their groups. A resumed run takes those that it began with, whatever would be found today."""
    if rule.ungrouped or not samples:
        return samples
    if is_training and rule.groups is not None:
        return samples.with_facts(group=[rule.groups.get(digest, digest) for digest in samples.digests.tolist()])
    grouping = data.relations.group(samples, to_divide=is_training, holds_out=holds_out)
    if is_training:
        log.info(str(grouping))
    return grouping.samples


def _parents(recipe: BaseRecipe) -> str:
    return " or ".join(flag(name) for name in recipe.parents if getattr(recipe, name))
