"""Finding a network for a classification dataset."""
