"""Assembling a run: its setup, identity, budget and folder."""
