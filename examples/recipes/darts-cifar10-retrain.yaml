# The published retraining of the second-order DARTS cell on CIFAR-10:
#   treadle train classify CIFAR10 --config examples/recipes/darts-cifar10-retrain.yaml
# Add --network RUN/architecture.json to retrain a cell of your own.
# Treadle's random resized crop stands in for the original's padded one.
task: classify
network: >-
  Genotype(
  normal=[('sep_conv_3x3', 0), ('sep_conv_3x3', 1), ('sep_conv_3x3', 0), ('sep_conv_3x3', 1),
  ('sep_conv_3x3', 1), ('skip_connect', 0), ('skip_connect', 0), ('dil_conv_3x3', 2)],
  normal_concat=[2, 3, 4, 5],
  reduce=[('max_pool_3x3', 0), ('max_pool_3x3', 1), ('skip_connect', 2), ('max_pool_3x3', 1),
  ('max_pool_3x3', 0), ('skip_connect', 2), ('skip_connect', 2), ('max_pool_3x3', 1)],
  reduce_concat=[2, 3, 4, 5])
cells: 20
channels: 36
size: 32
epochs: 600
batch_size: 96
optimizer: sgd
lr: 0.025
warmup: 0
momentum: 0.9
weight_decay: 0.0003
clip: 5
aux_weight: 0.4
drop_path: 0.2
cutout: 16
label_smoothing: 0
flip: horizontal
color: 0
