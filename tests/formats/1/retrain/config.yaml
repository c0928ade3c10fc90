out: retrain
resume: false
seed: 0
data:
  name: digits
  path: null
  test_fraction: 0.01
  split_seed: 0
  validation_fraction: 0.01
  flip: null
trainer:
  max_epochs: 1
  limit_train_batches: 2
  accelerator: auto
  devices: 1
  precision: auto
  gradient_clip_val: null
  log_every_n_steps: 20
  enable_progress_bar: true
recipe:
  batch_size: 2
  optimizer: muon
  learning_rate: 0.01
  momentum: 0.9
  weight_decay: 0.05
  schedule: linear
  warmup: 0.05
  label_smoothing: 0.1
  drop_path: 0.05
  dropout: 0.1
  shift: 0.125
  cutout: 0.25
architecture: architecture.json
train_on_validation: false
network:
  channels: null
  cells_per_stage: null
