"""Numba kernels over packed feature maps: (blocks, channels, height, width, LANES) float32."""
