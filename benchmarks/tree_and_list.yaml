# The default recipe's pruned tree against its condensed list. compare.py supplies the data.
steps:
  - {stage: load}
  - {stage: split-criterion, max_depth: 12}
  - {stage: prune-by-error}
  - {stage: leaf-probability, id: tree}
  - {stage: condense, id: list}
  - {stage: compare, from: [tree, list]}
