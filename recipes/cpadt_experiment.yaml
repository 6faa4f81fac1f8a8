# The CPADT paper's experiment: against other trees, then across mu, rho and k.
# `rough-dependency` only stands in for its rough-set tree. Our copy of the paper lacks its grids of
# values, so these are our own. docs/methods.md lists the other departures from its protocol.
matrix:
  data:
    watermelon: {load.path: data/watermelon.csv, load.target: good}
    help_desk:
      load.path: data/help_desk.csv
      load.target: escalated
      load.count: tickets
  method:
    cpadt: {}
    id3: {grow.criterion: information-gain, prune.threshold: 1}
    id3 rho=0.7: {grow.criterion: information-gain}
    rough stand-in: {grow.criterion: rough-dependency, prune.threshold: 1}
    cpadt rho=0.9: {prune.threshold: 0.9}
    cpadt rho=1: {prune.threshold: 1}
    cpadt mu=0: {grow.criterion.mu: 0}
    cpadt mu=1: {grow.criterion.mu: 1}
    cpadt k1=0: {grow.criterion.k: [0, 0.5, 0.5]}
    cpadt k2=0: {grow.criterion.k: [0.5, 0, 0.5]}
    cpadt k3=0: {grow.criterion.k: [0.5, 0.5, 0]}
steps:
  - stage: load
    columns: {"*": category}
  - stage: split-criterion
    id: grow
    criterion: {name: cpadt, mu: 0.5, k: [0.2, 0.3, 0.5]}
    branching: multiway
    min_leaf: 0
  - stage: prune-by-confidence
    id: prune
    threshold: 0.7
  - stage: leaf-probability
    smoothing: 0
  - stage: compare
    csv: comparison.csv
    per_fold: folds.csv
    tests: tests.csv
  - stage: export
    format: html
    to: report.html
