# Ten days on which a cell may list several equally likely values.
steps:
  - stage: load
    path: data/weather_multivalued.csv
    target: play
    columns: {"*": one-of}
  - stage: lcm-expand
    to: expanded.csv
  - stage: split-criterion
    criterion: information-gain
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
