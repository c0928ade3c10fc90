# @package _global_
train_on_validation: true
