# Wang, Wang and Yeung: recall is best at a middling λn, between no decoder and the two-step model.
extends: cidl-published
search: {algorithm: grid, keep: true}
space:
  model.lambda_n: [0.001, 0.1, 10, 1000, 1000000]
