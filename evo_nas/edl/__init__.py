"""Evolutionary deep learning: stacked RBMs whose hidden nodes are selected and mutated."""

from evo_nas.edl.transformer import EDL

__all__ = ["EDL"]
