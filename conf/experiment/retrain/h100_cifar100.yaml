# @package _global_
defaults:
  - h100_cifar10
