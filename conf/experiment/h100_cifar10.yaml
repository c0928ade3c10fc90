# @package _global_
# Sized for one H100, on which it has not yet been run. docs/gpu.md says what it aims at.
defaults:
  - override /data: cifar10

data:
  flip: true
network:
  channels: 48
  cells_per_stage: 2
recipe:
  batch_size: 512
