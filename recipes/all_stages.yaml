# All seven core stages on one table of made-up help desk tickets.
steps:
  - stage: load
    path: data/help_desk.csv
    target: escalated
    count: tickets
    columns: {topic: one-of}
  - stage: consistency-substitute    # three groups of equal tickets ended both ways
    conflicts: conflicts.csv
  - stage: lcm-expand                # a ticket has one, two or three possible topics: θ is 6
    to: expanded.csv
  - stage: split-criterion
    criterion: information-gain
    branching: multiway
    min_leaf: 0
  - stage: prune-by-confidence       # stop where 85% of a branch agrees
    threshold: 0.85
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
