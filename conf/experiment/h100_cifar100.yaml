# @package _global_
defaults:
  - h100_cifar10
  - override /data: cifar100

network:
  channels: 64
