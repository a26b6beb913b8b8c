"""The loop and what it runs. Nothing here knows about images."""
