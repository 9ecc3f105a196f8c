# Kuchaiev and Ginsburg: one wide layer overfits, and tied weights lessen that.
extends: deepae-netflix
model: {layers: [128], dropout: 0, refeed: 0}
# A high rate, since small data sets have a hundredth of Netflix's steps in an epoch.
train: {lr: 0.02, epochs: 80, validate_every: 2}
finish: {interest: 0}
search: {algorithm: grid, keep: true}
space:
  model.layers: [[128], [256], [512], [1024]]
  model.tied: [false, true]
