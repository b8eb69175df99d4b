"""Measuring: accuracy on data sets and on the rendered benchmark, and speed."""
