"""Finding objects and a mask for each."""
