# @package _global_
defaults:
  - /experiment/paper_recipe@recipe: common

trainer:
  max_epochs: 600
recipe:
  learning_rate: 0.05
  # The paper prints 0.9, which is the probability of keeping a branch.
  drop_path: 0.1
train_on_validation: true
