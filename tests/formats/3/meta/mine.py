def loss(alpha, labels, strength=0.1):
    true = alpha.gather(1, labels[:, None])[:, 0]
    return (alpha.sum(1) / true).log() + strength * alpha.log().sum(1)
