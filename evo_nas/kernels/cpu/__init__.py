"""Numba kernels over packed feature maps: (blocks, height, channels, width, LANES) float32.

A *line* is one y of one block, with all its channels. Kernels walk through memory a *band* of a
few lines at a time, which stays in a core's cache.
"""
