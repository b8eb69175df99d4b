"""Movers as things: which cells belong to which, from frame to frame."""
