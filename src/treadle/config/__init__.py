"""Options, recipes and recipe files. Nothing here imports torch."""
