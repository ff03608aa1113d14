# Three 2-D Gaussian classes, apart and overlapping, with maps of uncertainty. No download.
gaussians: [1, 4]
network: mlp
methods: [kl-pn]
epochs: 30
stop_on: loss  # the apart classes are all correct after one epoch
batch_size: 128
learning_rate: 0.003
seeds: 3
metrics:
  - accuracy
  - ood_auroc:entropy
  - ood_auroc:mutual_information
  - ood_auroc:differential_entropy
