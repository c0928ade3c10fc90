"""The parts of `data/table.py`: from a file to cells, types, a target and a split."""
