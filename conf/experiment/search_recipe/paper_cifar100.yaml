defaults:
  - paper_cifar10

batch_size: 128
