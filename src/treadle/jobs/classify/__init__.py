"""Telling which class a picture shows."""
