"""Frames in, masks out: choosing targets, batching pairs, and joining their results."""
