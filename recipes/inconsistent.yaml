# Liu Jun's method, on a table whose equal rows disagree about the decision.
steps:
  - stage: load
    path: data/inconsistent.csv
    target: decision
    count: n
    columns: {"*": category}
  - stage: consistency-substitute
    conflicts: conflicts.csv
  - stage: split-criterion
    criterion: discernibility
    branching: multiway
    min_leaf: 0
  - stage: leaf-probability
    smoothing: 0
  - stage: export
    format: rules
  - stage: export
    format: markdown
    to: report.md
  - stage: export
    format: json
    to: model.json
