# Kuchaiev and Ginsburg's recipe for three months of Netflix. Published RMSE: 0.9373.
# Prepare the data with --split netflix-3m.
extends: deepae-netflix.yaml
model:
  layers: [128, 256, 256]
  dropout: 0.65
