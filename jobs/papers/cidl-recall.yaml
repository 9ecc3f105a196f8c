# Wang, Wang and Yeung: text raises recall, and more so when the feedback also trains its network.
# This is the default network, narrowed. For the published one, extend cidl-published instead.
model: {name: cidl, factors: 128}
search: {algorithm: grid, keep: true}
space:
  model:
    - {coupled: false}  # the two-step model
    - {text: false}
