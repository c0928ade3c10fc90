out: retrain
resume: false
seed: 0
data:
  name: digits
  path: null
  test_fraction: 0.2
  split_seed: 0
  size: null
  skip_unreadable: false
  cache: null
  validation_fraction: 0.1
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
  num_nodes: 1
  compile: false
recipe:
  batch_size: 64
  optimizer: muon
  learning_rate: 0.01
  momentum: 0.9
  weight_decay: 0.05
  schedule: linear
  warmup: 0.05
  label_smoothing: 0.1
  drop_path: null
  dropout: null
  shift: 0.125
  cutout: null
budget: null
plan: null
limits:
  params: null
  macs: null
  latency_ms: null
architecture: architecture.json
train_on_validation: false
network:
  channels: null
  cells_per_stage: null
