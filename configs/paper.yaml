# The I-EDL paper's few-shot table on a timm backbone. Downloads mini-ImageNet and CUB.
id: mini-imagenet
ood: cub
ways: [5, 10]
shots: [1, 5, 20]
heads: [edl, iedl]
protocol: paper
