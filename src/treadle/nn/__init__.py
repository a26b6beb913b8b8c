"""Networks, and the pieces that several jobs share."""
