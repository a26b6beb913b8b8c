from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from treadle.data.holding_out import HoldOut
from treadle.data.listing import Samples
from treadle.data.samples import Facts, Sample
from treadle.training.migrations import SeededHoldOut, UngroupedHoldOut


def samples_of(sizes):
    return [
        Sample(f"{c}/{i}", Path(), c, stratum=str(c), facts=Facts(100 * c + i))
        for c, n in enumerate(sizes)
        for i in range(n)
    ]


def hold_out(listed, fraction, kind=HoldOut, **rule):
    samples = Samples.of(listed)
    return list(samples[kind(**rule).marks(samples, fraction)])


def names(samples):
    return {sample.name for sample in samples}


@given(sizes=st.lists(st.integers(5, 60), min_size=1, max_size=8), fraction=st.floats(0.05, 0.5))
def test_each_class_gives_its_share(sizes, fraction):
    held = Counter(sample.target for sample in hold_out(samples_of(sizes), fraction))
    assert all(abs(held[c] - fraction * size) <= 1 for c, size in enumerate(sizes))
    assert abs(held.total() - fraction * sum(sizes)) <= 0.5 + 1e-9


def test_every_class_keeps_a_sample_to_train_on():
    assert Counter(sample.target for sample in hold_out(samples_of([1, 2]), 0.9)) == {1: 1}


def test_many_small_classes_yield_the_share():
    assert len(hold_out(samples_of([2] * 50), 0.2)) == 20


@given(sizes=st.lists(st.integers(2, 40), min_size=1, max_size=30), gone=st.integers(0), grouped=st.booleans())
def test_a_file_that_comes_or_goes_moves_almost_no_other(sizes, gone, grouped):
    samples = [replace(own, stratum="", group=own.name) if grouped else own for own in samples_of(sizes)]
    gone = samples[gone % len(samples)]
    moved = names(hold_out(samples, 0.2)) ^ names(hold_out([own for own in samples if own != gone], 0.2))
    assert len(moved - {gone.name}) <= 3


def test_barred_files_never_validate():
    held = hold_out(samples_of([20, 20]), 0.2, barred=np.r_[0:19, 100:110].astype(np.uint64))
    assert Counter(sample.target for sample in held) == {0: 1, 1: 4}
    assert all(sample.facts.digest in (19, *range(110, 120)) for sample in held)


def test_a_stored_runs_seed_draws_what_it_did():
    assert sorted(names(hold_out(samples_of([7, 9]), 0.25, kind=SeededHoldOut, seed=3))) == ["0/0", "0/5", "1/3", "1/7"]


def test_copies_of_a_file_stay_together():
    assert set(Counter(sample.name for sample in hold_out(samples_of([20]) * 3, 0.3)).values()) == {3}


def in_groups(sizes, strata):
    """Groups of these sizes, whose members are dealt to so many strata."""
    members = [group for group, size in enumerate(sizes, 1) for _ in range(size)]
    return [
        Sample(str(row), Path(), group, stratum=str(row % strata), facts=Facts(1000 + row, group=group))
        for row, group in enumerate(members)
    ]


@given(
    sizes=st.lists(st.integers(1, 40), min_size=1, max_size=40), strata=st.integers(1, 5), fraction=st.floats(0.05, 0.9)
)
def test_groups_stay_whole_and_every_class_keeps_a_sample(sizes, strata, fraction):
    samples = in_groups(sizes, strata)
    held = names(hold_out(samples, fraction))
    trained = [own for own in samples if own.name not in held]
    assert {own.target for own in trained}.isdisjoint(own.target for own in samples if own.name in held)
    assert {own.stratum for own in trained} == {own.stratum for own in samples}


@given(sizes=st.lists(st.integers(1, 8), min_size=40, max_size=80), large=st.integers(0, 100))
def test_the_share_is_one_of_files_whatever_the_groups_sizes(sizes, large):
    samples = in_groups([*sizes, large], 1)
    assert abs(len(hold_out(samples, 0.2)) / len(samples) - 0.2) < 0.07


@given(sizes=st.lists(st.integers(2, 60), min_size=1, max_size=8), fraction=st.floats(0.05, 0.5))
def test_unrelated_files_are_divided_as_in_the_last_release(sizes, fraction):
    assert hold_out(samples_of(sizes), fraction) == hold_out(samples_of(sizes), fraction, kind=UngroupedHoldOut)
