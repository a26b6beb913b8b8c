"""What to tell someone who names an option that is not there."""

import difflib
from collections.abc import Iterable

# Ultralytics' names, each with what stands for it here. The first that the command has is suggested.
EQUIVALENTS = {
    "amp": ("--precision",),
    "batch": ("--batch-size", "--eval-batch-size"),
    "cfg": ("--config",),
    "conf": ("--threshold",),
    "cos-lr": ("--schedule",),
    "fliplr": ("--flip",),
    "flipud": ("--flip",),
    "freeze": ("--tune-backbone",),
    "half": ("--fp16",),
    "imgsz": ("--size",),
    "lr0": ("--lr",),
    "lrf": ("--final-lr",),
    "max-det": ("--max-detections",),
    "model": ("--backbone",),
    "name": ("--out",),
    "project": ("--out",),
    "save": ("--out",),
    "save-dir": ("--out",),
    "save-json": ("--format coco",),
    "save-period": ("--save-every",),
    "save-txt": ("--format yolo",),
    "time": ("--minutes",),
    "vid-stride": ("--every",),
    "warmup-epochs": ("--warmup",),
}
# Those that no option of the command stands for.
ADVICE = {
    "data": "Give the dataset's folder, or its data.yaml, without a name before it.",
    "format": "`treadle export` always writes ONNX.",
    "imgsz": "This model takes pictures of any size, and scales them itself.",
    "resume": "The same command, given again, resumes a run.",
    "source": "Give pictures, videos and folders after the model, without a name before them.",
    "stream": "In Python, `iter_predict` gives one prediction at a time, as the command does.",
}
LEAST_LIKENESS = 0.75


def suggestion(word: str, flags: Iterable[str]) -> str:
    """A sentence to append to a message about `word`, or nothing when none of `flags` is close."""
    name, known = word.lstrip("-").replace("_", "-").lower(), {flag.lstrip("-"): flag for flag in flags}
    if name in known:
        close = [known[name]]
    elif name in EQUIVALENTS or name in ADVICE:
        close = [equivalent for equivalent in EQUIVALENTS.get(name, ()) if equivalent.split()[0] in known.values()]
    else:  # Without the dashes, which would make any two short names alike.
        close = [known[spelling] for spelling in difflib.get_close_matches(name, known, 1, LEAST_LIKENESS)]
        close += [flag for spelling, flag in known.items() if spelling.startswith(f"{name}-")]
    if close:
        return f" Did you mean {close[0]}?"
    return f" {ADVICE[name]}" if name in ADVICE else ""
