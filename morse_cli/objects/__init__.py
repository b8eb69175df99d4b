"""Whole objects: SAM 2.1 grows the regions, and never decides what moves."""
