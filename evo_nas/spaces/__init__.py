"""Search spaces: the protocol, the networks that they build, their cost, and the built-in ones."""
