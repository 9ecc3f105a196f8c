# Kuchaiev and Ginsburg's recipe for the full Netflix set. Published RMSE: 0.9099.
# Prepare the data with --split netflix-full.
model:
  name: deepae
  rows: users
  layers: [512, 512, 1024]
  activation: selu
  output_activation: true
  tied: false
  dropout: 0.8
  refeed: 1  # without re-feeding the authors use lr 0.001, since 0.005 diverges
  centre: none
  marker: false
  row_scale: 0
  hide: 0
  output_lr: 1
  output_decay: 1
train:
  epochs: 100
  batch_size: 128
  optimizer: momentum
  momentum: 0.9
  lr: 0.005
  weight_decay: 0
  schedule: steps
  milestones: [24, 36, 48, 66, 72]
  gamma: 0.5
  validate_every: 1
  put_back: 0
finish:
  calibrate: false
