format_version: 1
id:
  source: ../features.npz
ood:
- source: held-out
skip_corrupt: false
equal_class_sizes: false
match_resolution: true
ways:
- 2
shots:
- 1
queries: 3
episodes: 12
seed: 0
sampler: standard
heads:
- head: prototype
  options: {}
protocol: paper
solver: auto
precision: float32
device: auto
show_published: false
