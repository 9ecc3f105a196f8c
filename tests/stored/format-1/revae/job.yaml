model: {rows: users, loss: squared, centre: biases, marker: true, row_scale: 3.1,
  hide: 0.23, visible_weight: 0.4, dropout: 0.4, output_lr: 2.5, output_decay: 1.1,
  marker_decay: 0.45, samples: 8192, name: revae, hidden: 2, latent: 2, kl_weight: 0.01,
  variational: true, hidden_noise: 0.0, identity_start: true, latent_lr: 0.001, latent_decay: 0.0}
train:
  epochs: 5
  batch_size: 2
  optimizer: adamw
  lr: 0.016
  momentum: 0.9
  weight_decay: 2.0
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
finish: {calibrate: false, times: true, refit: false, interest: 2}
