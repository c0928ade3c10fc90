# @package _global_
defaults:
  - paper_cifar10
