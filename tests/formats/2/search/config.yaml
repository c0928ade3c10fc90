out: search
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
  label_smoothing: 0.0
  drop_path: 0.0
  dropout: 0.0
  shift: 0.125
  cutout: 0.0
budget: null
plan: null
limits:
  params: 900.0
  macs: null
  latency_ms: null
space:
  name: enas
  blocks: 1
ga:
  population_size: 2
  generation_size: 2
  selection: tournament
  tournament_size: 5
  crossover: block
  crossover_probability: 1.0
  mutation_probability: null
  mutation_increment: 0.0
  fitness: likelihood
  scoring_images: null
  scoring_batch_size: 64
  warmup: 0.3
  exploration: 1.0
  size_weight: 1.0
  baselines: 2
  finalists: 2
supernet:
  channels: 1
  cells_per_stage: null
  scale: null
  near_identity: true
network:
  channels: null
  cells_per_stage: null
