format_version: 2
id:
  source: ../images.npz
  classes:
  - e
  - f
skip_corrupt: false
seed: 0
device: auto
ood: []
shift: []
show_published: false
equal_class_sizes: false
backbone:
- model: ../backbone
image_size: 16
match_resolution: true
ways:
- 2
shots:
- 1
queries: 3
episodes: 12
sampler: standard
heads:
- head: maml
  options: {}
protocol: converged
solver: auto
precision: float32
