# What the paper's search and its retraining share.
batch_size: 256
optimizer: sgd
momentum: 0.9
weight_decay: 1.0e-4
schedule: step
warmup: 0.0
label_smoothing: 0.0
dropout: 0.3
shift: 0.125
cutout: 0.5
