max_epochs: 320
limit_train_batches: null
