# @package _global_
supernet:
  channels: 20
  cells_per_stage: 2
  scale: 1.0
  near_identity: false
ga:
  population_size: 20
  generation_size: 20
  selection: roulette
  crossover: block
  crossover_probability: 1.0
  mutation_probability: 0.02
  fitness: accuracy
  scoring_images: 1000
  warmup: 0.0
  exploration: 0.0
  size_weight: 0.0
  finalists: 0
  screening: 1
  focus: 1
  mutation_increment: 0.0
  scoring_batch_size: 128
