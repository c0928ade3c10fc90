"""Genetic neural architecture search with shared weights."""
