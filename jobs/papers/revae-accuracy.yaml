# Chen, Qian and others: RMSE 0.881 on ML-100K and 0.846 on ML-1M.
extends: revae-movielens
finish: {interest: 0}
search: {algorithm: grid, keep: true}
space:
  train.seed: [0, 1, 2]
