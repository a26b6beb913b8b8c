"""One sentence on what to do after a run."""

from treadle.report.runs import Summary, length_of

WIDE_INTERVAL, STILL_RISING = 0.2, 0.01


def next_step(run: Summary) -> str:
    """Name the first thing that stands between this model and its use."""
    if not run.history or run.history[-1]["step"] < length_of(run.recipe):
        return "The run has not finished. The same command goes on with it."
    if run.recipe.get("task") == "search":
        return "Train the network that was found as a classifier, and judge it by that run."
    if not run.metrics:
        return "Nothing has scored this model. Give eval some new pictures whose answers you know."
    name, value = next(iter(run.metrics.items()))
    if run.verdict.warnings:
        return "Some classes or answers are weak, as the remarks say. Look at their mistakes, and add examples."
    is_share = run.verdict.estimate is not None and run.verdict.estimate.is_share
    if is_share and run.metrics.get(f"{name}_high", value) - run.metrics.get(f"{name}_low", value) > WIDE_INTERVAL:
        return "The score is too uncertain to rely on. Validate on more pictures, of other scenes."
    scores = run.series(f"val/{name}")[1]
    if is_share and len(scores) > 2 and scores[-1] - max(scores[:-1]) > STILL_RISING:
        return "The score was still rising at the end. A longer run, with --minutes, should gain more."
    return "Look at the mistakes in the report. If you can live with them, try predict on new pictures."
