# How strong will this concrete be? 1,030 real tests (I-Cheng Yeh, 1998).
steps:
  - stage: load
    path: data/concrete.csv
    target: amount            # the strength, in MPa
    columns:                  # ingredients are in kg a cubic metre, and the age in days
      cement: {direction: up}
      age: {direction: up}
    summary: true
  - stage: split-criterion    # the tree only suggests pairs of conditions
    max_depth: 3
  - stage: leaf-probability
  - stage: points
    max_rules: 12
  - stage: evaluate
  - stage: export
    format: rules
  - stage: export
    to: report.html
  - stage: export
    to: model.json
