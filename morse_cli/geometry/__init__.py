"""Optical flow, the camera that explains it, and the residuals that it leaves."""
