import math
import threading

import pytest
import torch

from treadle.data import context
from treadle.data.sources.cache import Cache


@pytest.mark.parametrize(("threshold", "uses_pool"), [(-1, True), (math.inf, False)])
@pytest.mark.parametrize("count", [2, 33, 100])
def test_results_keep_their_order_whichever_threads_make_them(monkeypatch, threshold, uses_pool, count):
    monkeypatch.setattr(context, "SECONDS_THAT_REPAY_A_THREAD", threshold)
    own = context.DataContext(Cache(None, 0), torch.device("cpu"), max_pixels=1, workers=2)
    squares, threads = zip(
        *own.in_threads(lambda n: (n * n, threading.get_ident()), range(count), "Squaring"), strict=True
    )
    assert squares == tuple(n * n for n in range(count))
    assert (set(threads) != {threading.get_ident()}) == uses_pool
