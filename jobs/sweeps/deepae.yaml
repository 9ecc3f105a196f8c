# Dropout, depth, width and learning rate. `times` is relative to the value chosen for the data.
model:
  name: deepae
search:
  algorithm: optuna
  trials: 24
  asha: true
space:
  model.dropout: {uniform: [0, 0.6]}
  model.layers: [[128], [256], [512], [256, 256], [512, 512], [256, 256, 512]]
  train.lr: {times: [0.25, 4]}
