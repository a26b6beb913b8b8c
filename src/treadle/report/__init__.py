"""One HTML page from a run folder's history and the figures that its job saved."""
