# Fifty days on which a cell may give each value a probability.
# Use the model.json that this writes to predict data/weather_probabilistic_new.csv.
steps:
  - stage: load
    path: data/weather_probabilistic.csv
    target: play
    columns: {"*": weighted}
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
