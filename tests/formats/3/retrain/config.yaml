out: retrain
resume: false
seed: 0
data:
  name: digits
  path: null
  test_fraction: 0.2
  split_seed: 0
  version: 2
  size: null
  skip_unreadable: false
  include: null
  exclude: null
  labels: null
  path_column: null
  target: null
  label_pattern: null
  group: null
  near_copies: true
  cache: null
  validation_fraction: 0.1
  flip: null
  flip_vertical: false
  quarter_turns: false
trainer:
  max_epochs: 1
  limit_train_batches: 2
  accelerator: auto
  devices: 1
  precision: auto
  gradient_clip_val: null
  log_every_n_steps: 20
  enable_progress_bar: false
  num_nodes: 1
  compile: false
recipe:
  batch_size: null
  optimizer: muon
  learning_rate: null
  momentum: 0.9
  weight_decay: 0.05
  schedule: linear
  warmup: 0.05
  label_smoothing: 0.1
  drop_path: null
  dropout: null
  shift: null
  cutout: null
  crop: null
  rotation: 0.0
  brightness: 0.0
  contrast: 0.0
budget: null
plan: null
limits:
  params: null
  macs: null
  latency_ms: null
  cost: null
  cost_function: null
balance: true
preset: null
recall:
  target: null
  normal: null
  of: null
report:
  photos: true
architecture: architecture.json
train_on_validation: false
network:
  channels: null
  cells_per_stage: null
model: null
space:
  _target_: null
  arguments: null
