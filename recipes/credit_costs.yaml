# Credit decisions when one kind of error costs five times the other.
# These are the costs published with the data. docs/costs.md walks through it.
steps:
  - stage: load
    path: data/credit_g.csv
    target: class
  - stage: split-criterion
    max_depth: 3
    min_leaf: 50
  - stage: prune-by-error
  - stage: leaf-probability
  - stage: condense
    max_rules: 6
    max_conditions: 2
    min_support: 200         # these rows are few and noisy, and only broad rules hold up
  - stage: decide            # its costs also steer prune-by-error and condense
    costs:
      bad: {good: 5}         # really bad, predicted good
      good: {bad: 1}
  - stage: evaluate
  - stage: export
    format: rules
  - stage: export
    format: json
    to: model.json
  - stage: export
    format: html
    to: report.html
