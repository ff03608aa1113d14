format_version: 2
id:
  source: ../id.npz
skip_corrupt: false
seed: 0
device: auto
ood:
- source: held-out
shift: []
show_published: false
base:
  source: ../base.npz
equal_class_sizes: false
match_resolution: true
ways:
- 2
shots:
- 1
queries: 3
episodes: 12
sampler: standard
heads:
- head: metaqda
  options:
    episodes: '4'
- head: ../mine.py:loss
  options: {}
protocol: converged
solver: auto
precision: float32
