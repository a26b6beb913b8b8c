"""Finding the samples that belong together, and so must stay on one side of a split."""
