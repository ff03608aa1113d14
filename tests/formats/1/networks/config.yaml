format_version: 1
id:
  source: ../images/train.npz
  invert: false
test:
  source: ../images/test.npz
  invert: false
ood:
- source: ../images/ood.npz
  invert: false
  noisy: true
inflation: 2.0
gaussians: []
skip_corrupt: false
equal_ood_size: false
pixel_range:
- 0.0
- 1.0
noise:
- 0.0
augment: []
network: mlp
pretrained: false
methods:
- method: postnet
  options: {}
epochs: 3
patience: 20
stop_on: accuracy
validation_share: 0.2
batch_size: 8
learning_rate: 0.001
seeds: 1
seed: 0
device: auto
metrics: []
show_published: false
