# How much accuracy does each further rule buy?
# One tree is grown, and condensed five ways.
matrix:
  condense.max_rules: [1, 2, 3, 5, 8]
steps:
  - stage: load
    path: data/credit_g.csv
    target: class
  - stage: split-criterion
    max_depth: 12
  - stage: prune-by-error
  - stage: leaf-probability
  - stage: condense
  - stage: compare
    choose: shortest
    csv: comparison.csv
  - stage: export
    format: rules
  - stage: export
    format: html
    to: report.html
