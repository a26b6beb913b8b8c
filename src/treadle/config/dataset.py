"""The options that say how a dataset is read and split."""

from treadle.config.options import AUTO, Auto, BelowOne, Location, Options, option


class SplitOptions(Options):
    title = "Splits"
    train_split: Auto[str] = option(AUTO, "The split to train on. Auto takes train, or all of an unsplit dataset.")
    val_split: Auto[str] = option(AUTO, "The split to validate on. Auto takes val, valid or validation, then test.")
    val_data: Location | None = option(None, "Validate on this other dataset.")
    val_fraction: Auto[BelowOne] = option(
        AUTO,
        "Validate on this share of the training split. Auto is 0.2, up to 10,000 samples, if no split serves.",
    )
    best_by: Auto[str] = option(AUTO, "The metric that picks the best model. Auto is the job's first.")
