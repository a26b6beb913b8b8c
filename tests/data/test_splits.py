from collections import Counter
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from treadle.data.listing import Samples
from treadle.data.samples import Facts, Sample
from treadle.data.splits import hold_out as marks


def samples_of(sizes):
    return [
        Sample(f"{c}/{i}", Path(), c, stratum=str(c), facts=Facts(100 * c + i))
        for c, n in enumerate(sizes)
        for i in range(n)
    ]


def hold_out(listed, fraction, seed):
    samples = Samples.of(listed)
    return list(samples[marks(samples, fraction, seed)])


@given(sizes=st.lists(st.integers(5, 60), min_size=1, max_size=8), fraction=st.floats(0.05, 0.5))
def test_each_class_gives_its_share(sizes, fraction):
    held = Counter(sample.target for sample in hold_out(samples_of(sizes), fraction, 0))
    assert all(abs(held[c] - fraction * size) <= 1 for c, size in enumerate(sizes))
    assert abs(held.total() - fraction * sum(sizes)) <= 0.5 + 1e-9


def test_every_class_keeps_a_sample_to_train_on():
    assert Counter(sample.target for sample in hold_out(samples_of([1, 2]), 0.9, 0)) == {1: 1}


def test_the_seed_decides():
    samples = samples_of([40, 40])
    assert hold_out(samples, 0.2, 1) == hold_out(samples, 0.2, 1) != hold_out(samples, 0.2, 2)


def test_copies_of_a_file_stay_together():
    assert set(Counter(sample.name for sample in hold_out(samples_of([20]) * 3, 0.3, 0)).values()) == {3}
