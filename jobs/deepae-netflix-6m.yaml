# Kuchaiev and Ginsburg's recipe for six months of Netflix. Published RMSE: 0.9207.
# Prepare the data with --split netflix-6m.
extends: deepae-netflix.yaml
model:
  layers: [256, 256, 512]
  dropout: 0.8
