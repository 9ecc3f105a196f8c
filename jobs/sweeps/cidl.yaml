# The λs and the network's depth. `times` is relative to the value chosen for the data.
model:
  name: cidl
search:
  algorithm: optuna
  metric: ndcg@100
  trials: 24
  asha: true
space:
  model.lambda_u: {times: [0.2, 5]}
  model.lambda_v: {times: [0.2, 5]}
  model.lambda_n: {times: [0.1, 10]}
  model.lambda_w: [0, 0.0001, 0.001, 0.01]
  model.layers: [[], [512], [512, 512]]
