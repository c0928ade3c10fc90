"""A pretrained network as the supernet: a child is a part of it, with its weights."""
