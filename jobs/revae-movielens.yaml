# REVAE as Chen, Qian and others describe it. They do not give the KL weight, the weight decay or
# the width of z_S, which were chosen on validation data.
model:
  name: revae
  rows: items
  hidden: 500
  latent: 500
  kl_weight: 0.1
  variational: true  # false gives REVAE-g
  hidden_noise: 0  # above 0 for the robustness study
  identity_start: false
  latent_lr: 1
  latent_decay: 1
  centre: none
  marker: false
  row_scale: 0
  hide: 0
  dropout: 0
  output_lr: 1
  output_decay: 1
train:
  epochs: 1000
  patience: 30
  batch_size: 128
  optimizer: adam
  lr: 0.001
  weight_decay: 0.002
  schedule: steps
  put_back: 0
finish:
  calibrate: false
