# A first run, with no data to download: digits 0 to 4, and 5 to 9 as OOD.
id: digits@0,1,2,3,4
ood: digits@5,6,7,8,9
backbone: resnet18.a1_in1k
image_size: 64
ways: 5
shots: [1, 5]
heads: [edl, iedl]
