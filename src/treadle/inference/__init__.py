"""A stored model: its file, and predicting, scoring and exporting with it."""
