"""Networks made of repeated cells, which architecture search finds."""
