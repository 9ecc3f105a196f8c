model: {name: ease, rank: 2, l2: 10.21875}
train:
  epochs: 5
  batch_size: 2048
  optimizer: adamw
  lr: 0.003
  momentum: 0.9
  weight_decay: 0.0
  schedule: one-cycle
  milestones: []
  gamma: 0.5
  patience: null
  put_back: 0.2
  put_back_lr: 0.2
  validate_every: 5
  metric: null
  precision: auto
  graphs: true
  checkpoint_seconds: 0.0
  seed: 0
finish: {calibrate: false, times: false, refit: false, interest: 2}
