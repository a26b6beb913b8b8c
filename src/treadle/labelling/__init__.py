"""Labelling a folder: what is stored, what is proposed, and what to ask for next. The page is in `web`."""
