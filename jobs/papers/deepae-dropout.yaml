# Kuchaiev and Ginsburg: the large network overfits without heavy dropout on its code.
extends: deepae-netflix
model: {refeed: 0}
train: {lr: 0.005, epochs: 80, validate_every: 2}
finish: {interest: 0}
search: {algorithm: grid, keep: true}
space:
  model.dropout: [0, 0.5, 0.65, 0.8]
