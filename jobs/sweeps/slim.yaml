# What a trial does not choose for itself: each finds its own ridge and power of popularity.
model:
  name: slim
search:
  algorithm: optuna
  metric: ndcg@100
  trials: 12
space:
  model.neighbours: [64, 128, 256]
  model.dropout: [0.1, 0.3, 0.5, 0.7, 0.85]
  model.user_weight: [0, 0.15, 0.3, 0.5]
