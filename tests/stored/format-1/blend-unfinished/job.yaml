blend:
- model:
    rows: users
    loss: multinomial
    centre: biases
    marker: false
    row_scale: 0.6
    hide: 0.18
    visible_weight: 0.1
    dropout: 0.2
    output_lr: 1.0
    output_decay: 0.45
    marker_decay: 1.0
    samples: 8192
    name: deepae
    layers: [3, 2]
    activation: swish
    output_activation: false
    tied: true
    identity_start: true
    middle_lr: 0.03
    refeed: 0
    refeed_noise: 0.0
  train:
    epochs: 5
    batch_size: 2
    optimizer: adamw
    lr: 0.11
    momentum: 0.9
    weight_decay: 1.0
    schedule: one-cycle
    milestones: []
    gamma: 0.5
    patience: null
    put_back: 0.15
    put_back_lr: 0.2
    validate_every: 1
    metric: null
    precision: auto
    graphs: true
    checkpoint_seconds: 0.0
    seed: 0
- model: {name: ease, rank: 2, l2: 10.03448275862069}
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
finish: {calibrate: true, times: false, refit: false, interest: 64}
