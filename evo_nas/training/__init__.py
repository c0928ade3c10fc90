"""Training on Lightning: the shared step, optimisers, schedules, checkpoints and progress."""
