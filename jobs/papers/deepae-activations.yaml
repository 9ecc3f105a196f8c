# Kuchaiev and Ginsburg: activations with a negative part and no upper bound do best.
extends: deepae-netflix
model: {layers: [128, 128], dropout: 0, refeed: 0}
# A high rate, since small data sets have a hundredth of Netflix's steps in an epoch.
train: {lr: 0.02, epochs: 80, validate_every: 2}
finish: {interest: 0}
search: {algorithm: grid, keep: true}
space:
  model:
    - {activation: elu}
    - {activation: lrelu}
    - {activation: relu}
    - {activation: relu6}
    - {activation: swish}
    - {activation: sigmoid, output_activation: false}
    - {activation: tanh, output_activation: false}
