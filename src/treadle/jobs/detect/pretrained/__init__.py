"""Whole detectors of the transformers library, which is imported only when one is asked for."""
