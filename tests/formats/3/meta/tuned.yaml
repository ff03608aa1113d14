# Tuned for accuracy, conf_aupr on base.npz, 12 episodes a setting.
format_version: 2
id:
  source: id.npz
skip_corrupt: false
seed: 0
device: auto
shift: []
show_published: false
equal_class_sizes: false
match_resolution: true
ways:
- 2
shots:
- 1
queries: 3
sampler: standard
heads:
- head: mine.py:loss
  options:
    strength: 0.01
protocol: converged
solver: auto
precision: float32
