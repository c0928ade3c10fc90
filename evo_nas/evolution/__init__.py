"""Genetic operators and populations, on integer tensors with a row an individual."""
