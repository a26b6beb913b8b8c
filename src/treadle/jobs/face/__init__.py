"""Embeddings that tell individuals apart."""
