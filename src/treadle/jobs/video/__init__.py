"""Telling which class a clip shows."""
