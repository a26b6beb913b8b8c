import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from treadle.engine.randomness import BalancedSampler, RandomSampler


@given(samples=st.integers(1, 40), batch=st.integers(1, 50) | st.integers(129, 400), seed=st.integers(0, 9))
def test_every_pass_visits_every_sample_once_in_full_batches(samples, batch, seed):
    order = RandomSampler(samples, batch, seed)
    passes = np.stack([order(step) for step in range(samples)]).reshape(batch, samples)
    assert (np.sort(passes) == np.arange(samples)).all()


@given(step=st.integers(0, 30))
def test_a_batch_depends_on_its_step_alone(step):
    walked = RandomSampler(17, 5, 0)
    batches = [walked(earlier) for earlier in range(31)]
    assert (RandomSampler(17, 5, 0)(step) == batches[step]).all()


def test_neighbouring_seeds_share_no_order():
    orders = {tuple(RandomSampler(50, 50, seed)(epoch)) for seed in range(4) for epoch in range(4)}
    assert len(orders) == 16


def test_balanced_batches_draw_groups_equally_and_reach_every_member():
    groups = np.random.default_rng(0).permutation([0] * 50 + [2] * 5 + [7])
    drawn = np.concatenate([BalancedSampler(groups, 30, 0)(step) for step in range(100)])
    assert np.unique(groups[drawn], return_counts=True)[1].tolist() == [1000] * 3
    assert len(set(drawn)) == len(groups)
