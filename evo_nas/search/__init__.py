"""The search: a supernet trained by SGD, and a genetic algorithm that scores its children."""
