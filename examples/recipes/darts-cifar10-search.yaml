# The published second-order DARTS search on CIFAR-10:
#   treadle search CIFAR10 --config examples/recipes/darts-cifar10-search.yaml
# Treadle's random resized crop stands in for the original's padded one.
task: search
method: darts
second_order: true
space: darts
cells: 8
channels: 16
size: 32
epochs: 50
batch_size: 64
choice_fraction: 0.5
optimizer: sgd
lr: 0.025
final_lr: 0.001
warmup: 0
momentum: 0.9
weight_decay: 0.0003
clip: 5
arch_lr: 0.0003
arch_weight_decay: 0.001
flip: horizontal
color: 0
