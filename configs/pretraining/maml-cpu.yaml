# MAML for a narrow Conv-4 at low resolution, which one CPU core meta-trains in minutes.
id: mini-imagenet
network: conv4
objective: maml
widths: [32, 32, 32, 32]
image_size: 48
ways: 10
shots: 1
queries: 3
shared_classifier: true
inner_steps: 1
inner_rate: 0.15
anil: true # the same as MAML here: a first step from a shared classifier leaves the body alone
meta_batch: 1
episodes: 1000
epochs: 8
learning_rate: 0.003
decay_at: [5, 7]
decay: 0.3
augment: [flip]
