"""Search spaces: genotypes, cells, the network around them, and architecture files."""
