"""Looking at a dataset without training on it: `check` and `audit`."""
