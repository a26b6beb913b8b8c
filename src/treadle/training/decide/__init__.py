"""Deciding what a run will do. `recipe.decide` is the whole of it, in order."""
