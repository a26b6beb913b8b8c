"""What `predict` prints as it goes."""

import sys
from collections.abc import Iterable
from typing import Any

from treadle.files import to_json
from treadle.jobkit.prediction import Prediction
from treadle.messages import escape_controls

SECONDS_BETWEEN_LINES = 1


def print_predictions(predictions: Iterable[tuple[Prediction, dict[str, Any]]], as_json: bool) -> None:
    """Print a line for each picture, and for a video's answer as it changes. Tracking has only totals, at each end."""
    totals: list[str] = []
    printed: tuple[str, str, float] = "", "", 0
    try:
        for prediction, plain in predictions:
            source, answer = escape_controls(str(plain["path"])), str(prediction)
            if tally := getattr(prediction, "tally", None):
                _print_totals(totals if tally.step == 0 else [], as_json)
                name = source if prediction.frame is not None or not prediction.path else str(prediction.path.parent)
                totals = [f"{name}  {total}" for total in tally.totals]
            if as_json:
                print(to_json(plain), flush=bool(prediction.stream))
            elif prediction.frame is None and not tally:
                _print_lines(f"{source}  {answer}")
            elif not tally and _is_news(prediction, source, printed):
                _print_lines(f"{source}  frame {prediction.frame} at {prediction.time:.2f} s  {answer}")
                printed = source, answer, prediction.time or 0
    except KeyboardInterrupt:
        _print_totals(totals, as_json)
        raise
    _print_totals(totals, as_json)


def _is_news(frame: Prediction, source: str, printed: tuple[str, str, float]) -> bool:
    earlier_source, answer, time = printed
    is_first = frame.frame == 0 or source != earlier_source
    return is_first or (str(frame) != answer and (frame.time or 0) - time >= SECONDS_BETWEEN_LINES)


def _print_totals(totals: list[str], as_json: bool) -> None:
    for total in totals:
        print(escape_controls(total), file=sys.stderr if as_json else sys.stdout)


def _print_lines(text: str) -> None:
    print("\n".join(map(escape_controls, text.split("\n"))))
