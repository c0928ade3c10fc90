"""Evolving the weights of a fixed network, with whole populations and many runs as tensors."""

from evo_nas.neuroevolution.modules import evolve_weights

__all__ = ["evolve_weights"]
