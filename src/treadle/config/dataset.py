"""The options that say how a dataset is read and split."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from treadle.config.options import AUTO, Auto, BelowOne, Location, Options, option


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("it should name a text encoding, such as utf-8, cp1251 or shift_jis") from None
    return name


class ReadingOptions(Options):
    """They are no part of a run's identity, because what they read is: the dataset's fingerprint."""

    title = "Reading"
    layout: Auto[str] = option(
        AUTO, "Read DATA as this layout, such as coco, table or folders, whatever else it holds. Auto recognises it."
    )
    encoding: Auto[Annotated[str, AfterValidator(_known_encoding)]] = option(
        AUTO, "The encoding of text files that are not Unicode, such as cp1252 or shift_jis. Auto refuses such files."
    )
    unannotated: Auto[Literal["background", "skip"]] = option(
        AUTO, "What a picture without a YOLO or VOC file is. Auto is background, and stops if over a tenth have none."
    )

    def reading_flags(self) -> list[str]:
        """What another command needs, to read the data alike."""
        return [f"--{name}={value}" for name in ReadingOptions.model_fields if (value := getattr(self, name))]


class SplitOptions(Options):
    title = "Splits"
    train_split: Auto[str] = option(AUTO, "The split to train on. Auto takes train, or all of an unsplit dataset.")
    val_split: Auto[str] = option(AUTO, "The split to validate on. Auto takes val, valid or validation.")
    val_data: Location | None = option(None, "Validate on this other dataset.")
    val_fraction: Auto[BelowOne] = option(
        AUTO,
        "Validate on this share of the training split. Auto is 0.2, up to 10,000 samples, if no split serves.",
    )
    group_by: str | None = option(
        None, "Keep samples together that share a table's column, their folder, or what a pattern finds in their names."
    )
    exclude: Location | None = option(
        None, "Leave out the files that this lists: one path a line, or a table with a path column, such as audit.csv."
    )
    best_by: Auto[str] = option(AUTO, "The metric that picks the best model. Auto is the job's first.")
