# Chen, Qian and others: a hidden layer of 500 is best.
extends: revae-movielens
train: {epochs: 100}
finish: {interest: 0}
search: {algorithm: grid, keep: true}
space:
  model.hidden: [100, 300, 500, 700]
