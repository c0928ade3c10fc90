"""Settings. Nothing here imports torch, so that help and mistakes are answered at once."""
