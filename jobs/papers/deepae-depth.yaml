# Kuchaiev and Ginsburg: at width 128, error falls from 2 layers to 12.
extends: deepae-netflix
model: {layers: [128], dropout: 0, refeed: 0}
# A high rate, since small data sets have a hundredth of Netflix's steps in an epoch.
train: {lr: 0.02, epochs: 80, validate_every: 2}
finish: {interest: 0}
search: {algorithm: grid, keep: true}
space:
  model.layers:
    - [128]
    - [128, 128]
    - [128, 128, 128]
    - [128, 128, 128, 128]
    - [128, 128, 128, 128, 128]
    - [128, 128, 128, 128, 128, 128]
