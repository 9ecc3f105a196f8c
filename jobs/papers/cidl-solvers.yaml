# Feng, Situ and Ni's three ways to fit one objective.
model: {name: cidl, factors: 128}
search: {algorithm: grid, keep: true}
space:
  model.solver: [map, sgd, bayes]
