import pickle
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from treadle.data.listing import Samples
from treadle.data.samples import Facts, Sample

NAMES = st.text("aé猫 /.\udcff", min_size=1, max_size=6)
WORDS = st.sampled_from(["", "a", "b"])
FACTS = st.builds(
    Facts,
    st.integers(0, 2**64 - 1),
    st.integers(1, 2**31),
    st.integers(1, 99),
    st.just(0),
    st.just(6),
    *[st.integers(0, 9)] * 3,
)
SAMPLES = st.builds(Sample, NAMES, NAMES.map(Path), WORDS | st.lists(WORDS), WORDS, WORDS, WORDS, FACTS)


@given(listed=st.lists(SAMPLES, min_size=1), data=st.data())
def test_it_behaves_like_the_list_that_it_was_made_of(listed, data):
    samples = Samples.of(listed)
    keep = data.draw(st.lists(st.booleans(), min_size=len(listed), max_size=len(listed)))
    kept = [sample for sample, wanted in zip(listed, keep, strict=True) if wanted]
    assert (list(samples), list(samples[1:]), list(samples.where(keep))) == (listed, listed[1:], kept)
    unscanned = Samples.unscanned(samples.files, samples.annotations, samples.kinds)
    assert all(list(pickle.loads(pickle.dumps(own))) == list(own) for own in (samples, unscanned))
    values, codes = samples.where(keep).coded(lambda annotation: annotation.group)
    assert values == sorted({sample.group for sample in kept})
    assert np.array(values)[codes].tolist() == [sample.group for sample in kept]
