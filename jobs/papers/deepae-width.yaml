# Kuchaiev and Ginsburg: one wide layer overfits, and tied weights lessen that.
extends: deepae-netflix
model: {layers: [128], dropout: 0, refeed: 0}
train: {lr: 0.001}
finish: {interest: 0}
search: {algorithm: grid, keep: true}
space:
  model.layers: [[128], [256], [512], [1024]]
  model.tied: [false, true]
