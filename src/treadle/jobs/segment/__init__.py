"""Giving every pixel a class."""
