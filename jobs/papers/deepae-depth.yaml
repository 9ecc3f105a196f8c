# Kuchaiev and Ginsburg: at width 128, error falls from 2 layers to 12.
extends: deepae-netflix
model: {layers: [128], dropout: 0, refeed: 0}
train: {lr: 0.001}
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
