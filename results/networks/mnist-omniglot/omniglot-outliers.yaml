# A Prior Network that trains on every other alphabet of Omniglot, and is tested on the rest.
id: mnist
ood:
  source: omniglot
  name: other alphabets
  invert: true
  classes: [Atemayar_Qelisayer, Aurek-Besh, Ge_ez, Gurmukhi, Keble, Manipuri,
    Old_Church_Slavonic_(Cyrillic), Sylheti, Tengwar, ULOG]
outliers:
  source: omniglot
  name: ten alphabets of omniglot
  invert: true
  classes: [Angelic, Atlantean, Avesta, Glagolitic, Kannada, Malayalam, Mongolian, Oriya,
    Syriac_(Serto), Tibetan]
methods: kl-pn
epochs: 6
note: A diagnosis, not a benchmark figure, since the OOD training data resemble the OOD test data
pixel_range: [-1, 1]
noise: 3
network: convnet
metrics: [accuracy, "ood_auroc:entropy", "ood_auroc:mutual_information", "ood_auroc:differential_entropy"]
