# @package _global_
# A little under the ten minutes, since a budget may be overrun by a few percent.
budget: 570s
ga:
  scoring_batch_size: 500
search:
  share: 0.27
  recipe:
    batch_size: 256
