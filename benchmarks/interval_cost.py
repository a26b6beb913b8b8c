"""The processor time that the main metric's interval adds to one evaluation.

python benchmarks/interval_cost.py RUN DATA
"""

import sys
import time
from unittest.mock import patch

import measure

import treadle
from treadle.jobkit import scoring


def shares(model, data, repeats=3):
    estimated, spent = scoring.estimate_interval, []

    def timed(*given):
        began = time.process_time()
        estimate = estimated(*given)
        estimate.interval()
        spent.append(time.process_time() - began)
        return estimate

    with patch.object(scoring, "estimate_interval", timed):
        for _ in range(repeats):
            began = time.process_time()
            model.evaluate(data)
            yield spent[-1] / (time.process_time() - began - spent[-1])


if __name__ == "__main__":
    print(measure.spread(shares(treadle.load(sys.argv[1], device="cpu"), sys.argv[2]), ".1%"))
