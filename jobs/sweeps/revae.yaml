# Width, KL weight and learning rate. `times` is relative to the value chosen for the data.
model:
  name: revae
search:
  algorithm: optuna
  trials: 24
  asha: true
space:
  model.hidden: [128, 256, 512]
  model.kl_weight: {log: [0.001, 0.1]}
  train.lr: {times: [0.25, 4]}
