# The CPADT paper's Table 4: how mu and rho change the watermelon tree.
# The preferences, k, rho and the 80/20 split are the paper's. Our copy lacks the table's cells and
# the losses, so the values of mu, the losses and the ten repeats are our own.
matrix:
  grow.criterion.mu: [0, 0.5, 1]
  prune.threshold: [0.7, 1]
steps:
  - stage: load
    path: data/watermelon.csv
    target: good
  - stage: split-criterion
    id: grow
    criterion:
      name: cpadt
      k: [0.2, 0.3, 0.5]
      preferences: {color: 0.1, stem: 0.05, sound: 0.3, texture: 0.5, navel: 0.05, touch: 0.05}
    branching: multiway
    min_leaf: 0
  - stage: prune-by-confidence
    id: prune
  - stage: leaf-probability
    smoothing: 0
  - stage: compare
    holdout: 0.2
    repeats: 10
    csv: comparison.csv
