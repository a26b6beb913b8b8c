"""Taking turns, and saying how much the turns differed."""

import logging
import statistics
import time

import torch

logging.getLogger("treadle").setLevel(logging.ERROR)


def now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work):
    began = now()
    work()
    return now() - began


def cpu_milliseconds(work, calls=3):
    """For one call, after another that warms the caches."""
    work()
    began = time.process_time()
    for _ in range(calls):
        work()
    return 1000 * (time.process_time() - began) / calls


def interleaved(contenders, repeats):
    """Each contender's results. They take turns, so a machine whose speed drifts treats them alike."""
    results = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, run in contenders.items():
            results[name].append(run())
    return results


def spread(values, form=".1f"):
    """The median, then the least and the most if they differ."""
    values = list(values)
    middle, least, most = (format(pick(values), form) for pick in (statistics.median, min, max))
    return middle if least == most else f"{middle} ({least} to {most})"


def ratios(tops, bottoms):
    return [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]
