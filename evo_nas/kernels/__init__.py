"""An accelerator for CPUs. No network knows of it, and everything runs without it.

`training/acceleration.py` hands a network a stand-in for its images. `stand_ins.py` runs the torch
functions that it recognises on Numba's kernels, and gives any other a real tensor.
"""
