"""A small 3D renderer whose scenes come with exact motion labels and camera poses."""
