# @package _global_
# Radiuk (2020), with its gaps filled from GeneticNAS. This part is common to both stages, and the
# files of the same name in search/ and retrain/ hold the rest.
defaults:
  - override /data: cifar10

data:
  flip: true
trainer:
  limit_train_batches: null
network:
  channels: 48
  cells_per_stage: 4
recipe:
  batch_size: 256
  optimizer: sgd
  momentum: 0.9
  weight_decay: 1.0e-4
  schedule: step
  warmup: 0.0
  label_smoothing: 0.0
  dropout: 0.3
  shift: 0.125
  cutout: 0.5
