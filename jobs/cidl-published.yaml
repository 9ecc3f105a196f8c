# The settings of Wang, Wang and Yeung's paper and program. They leave the optimiser open.
model:
  name: cidl
  factors: 50
  layers: [200]
  activation: sigmoid
  text_loss: reconstruction
  corruption: 0.3
  dropout: 0.1
  confidence: 1
  background: 0.01
  lambda_u: 1
  lambda_v: 10
  lambda_n: 1000
  lambda_w: 0.0001
  solver: map
train:
  epochs: 20
  batch_size: 128
  optimizer: adam
  lr: 0.003
  weight_decay: 0
finish:
  calibrate: false
