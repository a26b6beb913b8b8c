"""One backbone with a head for each column of a table."""
