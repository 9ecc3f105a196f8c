# Kuchaiev and Ginsburg: re-feeding allows a rate that diverges without it, and lowers the error.
extends: deepae-netflix
model: {refeed: 1}
train: {lr: 0.005, epochs: 80, validate_every: 2}
finish: {interest: 0}
search: {algorithm: grid, keep: true}
space:
  model.refeed: [1, 0]
  train.lr: [0.001, 0.005, 0.025]
