# @package _global_
# For `evo-nas features`: the published settings, in the reading that docs/features.md gives.
widths: [150, 100, 50]
edl:
  initial_nodes: 200
  pretrain_epochs: 2
  selection: fitness
  mutation_steps: 200
  refinement: cd
  refine_epochs: 1
  stack_epochs: 0
  steps_per_epoch: null
  batch_size: 100
  learning_rate: 0.1
  momentum: 0.5
