# A good DeepAE in a few passes: the default recipe on user rows, narrow and at a high rate.
model:
  name: deepae
  rows: users
  layers: [128]
  row_scale: 6
  hide: 0.3
train:
  epochs: 4
  lr: 0.02
  put_back: 0
finish:
  calibrate: false
