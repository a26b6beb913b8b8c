"""Inspection: learning what good looks like, from good pictures alone."""
