# @package _global_
# Radiuk (2020), with its gaps filled from GeneticNAS. This part is common to both stages, and the
# files of the same name in the folders beside it hold the rest.
defaults:
  - override /data: cifar10

data:
  flip: true
network:
  channels: 48
  cells_per_stage: 4
