finish:
  interest: 0
model:
  layers:
  - 2
  name: deepae
search:
  concurrency: 1
  trials: 3
space:
  model.dropout:
  - 0.1
  - 0.3
  train.lr:
    times:
    - 0.25
    - 4
train:
  batch_size: 1
  checkpoint_seconds: 0
  epochs: 12
