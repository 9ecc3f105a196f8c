model:
  rows: items
  loss: squared
  centre: biases
  marker: true
  row_scale: 5.5
  hide: 0.35
  visible_weight: 0.27
  dropout: 0.27
  output_lr: 2.5
  output_decay: 3.0
  marker_decay: 0.08
  samples: 8192
  name: deepae
  layers: [3, 2]
  activation: sigmoid
  output_activation: false
  tied: false
  identity_start: true
  middle_lr: 0.03
  refeed: 0
  refeed_noise: 0.0
train:
  epochs: 5
  batch_size: 2
  optimizer: adamw
  lr: 0.02
  momentum: 0.9
  weight_decay: 0.7
  schedule: one-cycle
  milestones: []
  gamma: 0.5
  patience: null
  put_back: 0.15
  put_back_lr: 0.1
  validate_every: 1
  metric: null
  precision: auto
  graphs: true
  checkpoint_seconds: 0.0
  seed: 0
finish: {calibrate: false, times: false, refit: false, interest: 2}
