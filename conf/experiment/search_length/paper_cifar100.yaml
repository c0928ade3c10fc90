defaults:
  - paper_cifar10
