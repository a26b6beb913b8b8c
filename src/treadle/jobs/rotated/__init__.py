"""Boxes at any angle."""
