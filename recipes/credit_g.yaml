# Who is a good credit risk? 1,000 real loan applications (H. Hofmann, 1994).
steps:
  - stage: load
    path: data/credit_g.csv
    target: class
  - stage: split-criterion
    max_depth: 4
    min_leaf: 30
  - stage: prune-by-error
  - stage: leaf-probability
  - stage: export
    format: rules
  - stage: export
    format: markdown
    to: report.md
  - stage: export
    format: python
    to: credit_rules.py
  - stage: export
    format: json
    to: model.json
