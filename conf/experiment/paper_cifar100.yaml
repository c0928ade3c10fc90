# @package _global_
defaults:
  - paper_cifar10
  - override /data: cifar100
