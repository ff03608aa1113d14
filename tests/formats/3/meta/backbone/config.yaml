format_version: 2
id:
  source: ../images.npz
  classes:
  - a
  - b
skip_corrupt: false
seed: 0
device: auto
val:
  source: ../images.npz
  classes:
  - c
  - d
network: conv4
widths:
- 3
- 3
- 3
- 3
crop: none
objective: maml
epochs: 1
optimizer: adam
weight_decay: 0.0
decay: 0.1
augment:
- flip
- zoom
- colour
precision: auto
batch_size: 64
rotation: false
label_smoothing: 0.0
ways: 2
shots: 1
queries: 2
episodes: 4
sampler: standard
meta_batch: 2
inner_steps: 1
inner_rate: 0.01
inner_loss: cross-entropy
first_order: false
anil: false
shared_classifier: false
statistics: support
