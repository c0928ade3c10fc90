# @package _global_
defaults:
  - paper_cifar10

supernet:
  channels: 48
