# Chen, Qian and others: noise on the hidden layer harms REVAE-g (no sampling) and not REVAE.
extends: revae-movielens
train: {epochs: 100}
finish: {interest: 0}
search: {algorithm: grid, keep: true}
space:
  model.variational: [true, false]
  model.hidden_noise: [0, 0.3, 1]
