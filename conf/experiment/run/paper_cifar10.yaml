# @package _global_
defaults:
  - /experiment/search/paper_cifar10@_global_
  - /experiment/retrain/paper_cifar10@_global_
  - _self_

search:
  max_epochs: 320
  limit_train_batches: null
  recipe:
    batch_size: ${recipe.batch_size}
    optimizer: ${recipe.optimizer}
    learning_rate: 0.1
    weight_decay: ${recipe.weight_decay}
    schedule: ${recipe.schedule}
    warmup: ${recipe.warmup}
    dropout: ${recipe.dropout}
    cutout: ${recipe.cutout}
