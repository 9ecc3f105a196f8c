# Dropout, depth, width and learning rate.
model:
  name: deepae
search:
  algorithm: optuna
  trials: 24
  asha: true
space:
  model.dropout: {uniform: [0, 0.6]}
  model.layers: [[128], [256], [512], [256, 256], [512, 512], [256, 256, 512]]
  train.lr: {log: [0.0005, 0.01]}
