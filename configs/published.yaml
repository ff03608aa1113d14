# The published table, from the authors' two feature files in features.tar, given as --data-root.
id: mini2mini_novel.pkl
ood: mini2CUB_novel.pkl
equal_class_sizes: true # their code cuts every class to the size of the smallest
show_published: true
ways: [5, 10]
shots: [1, 5, 20]
heads: [edl, iedl]
protocol: paper
