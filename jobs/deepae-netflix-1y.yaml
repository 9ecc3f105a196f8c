# Kuchaiev and Ginsburg's recipe for a year of Netflix. Published RMSE: 0.9225.
# Prepare the data with --split netflix-1y.
extends: deepae-netflix.yaml
model:
  layers: [256, 256, 512]
  dropout: 0.8
