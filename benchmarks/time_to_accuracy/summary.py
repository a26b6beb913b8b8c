"""The table and the plot of race.py's results. A figure is the median over seeds, with the least and the greatest."""

import argparse
import json
import math
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

sys.path.append(str(Path(__file__).parents[1]))
from measure import spread

COLOURS = {"Treadle": "C0", "timm": "C1", "torchvision": "C1", "Lightning": "C2", "Ultralytics": "C3"}
COLUMNS = ["Job", "Contender", "Seeds", "Last score", "Whole process, s", "Reaches the best peer's score, s", "Share"]


def last_scores(runs):
    return [run["curve"][-1]["score"] for run in runs]


def first_reached(run, score, clock):
    # Logs round their scores differently.
    return next((point[clock] for point in run["curve"] if point["score"] >= score - 5e-5), math.inf)


def rows(job, contenders, clock):
    """The best peer has the highest last score. The share is of that peer's whole time."""
    score = {name: statistics.median(last_scores(runs)) for name, runs in contenders.items()}
    whole = {name: statistics.median(run[clock] for run in runs) for name, runs in contenders.items()}
    best = max(contenders.keys() - {"Treadle"}, key=lambda name: (score[name], -whole[name]))
    times = [first_reached(run, score[best], clock) for run in contenders["Treadle"]]
    share = statistics.median(times) / whole[best]
    reached = [spread(times, ".0f").replace("inf", "never"), f"{share:.2f}"] if share < math.inf else ["never", ""]
    for name, runs in contenders.items():
        cells = [name, str(len(runs)), spread(last_scores(runs), ".3f"), spread((run[clock] for run in runs), ".0f")]
        yield [job, *cells, *reached] if name == "Treadle" else ["", *cells, "", ""]


def plot(races, clock, path):
    columns = min(3, len(races))
    lines = math.ceil(len(races) / columns)
    figure = Figure((3.6 * columns, 3 * lines), layout="constrained")
    for place, (job, contenders) in enumerate(races.items(), 1):
        axes = figure.add_subplot(lines, columns, place)
        for name, runs in contenders.items():
            for run in runs:
                times, scores = ([point[key] for point in run["curve"]] for key in (clock, "score"))
                axes.plot(times, scores, ".-", color=COLOURS[name], linewidth=1, label=name if run is runs[0] else None)
        axes.set(title=job, xlabel="CPU seconds" if clock == "cpu" else "Seconds", ylabel="Validation score", xlim=0)
        axes.legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a machine that is not idle")
    parser.add_argument("--plot", type=Path)
    options, races = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    for run in map(json.loads, options.results.read_text().splitlines()):
        races[f"{run['job']}, {run['data']}"][run["contender"]].append(run)
    contested = {job: own for job, own in races.items() if "Treadle" in own and len(own) > 1}
    table = [row for job, own in contested.items() for row in rows(job, own, options.clock)]
    for row in (COLUMNS, ["---"] * len(COLUMNS), *table):
        print("|", " | ".join(row), "|")
    if options.plot:
        plot(races, options.clock, options.plot)


if __name__ == "__main__":
    main()
