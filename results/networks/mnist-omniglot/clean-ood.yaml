# The noisy networks of mnist-omniglot, tested on Omniglot without the noise.
id: mnist
ood: {source: omniglot, name: clean omniglot, invert: true, noisy: false}
outliers: factor-analysis
methods: [kl-pn, dropout, softmax]
epochs: 12
pixel_range: [-1, 1]
noise: 3
network: convnet
metrics: [accuracy, "ood_auroc:entropy", "ood_auroc:mutual_information", "ood_auroc:differential_entropy"]
