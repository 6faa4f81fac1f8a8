# What is best done with equal rows that disagree?
# The report adds the rough-set view of the table.
matrix:
  consistency-substitute.policy: [substitute, majority, drop]
steps:
  - stage: load
    path: data/inconsistent.csv
    target: decision
    count: n
    columns: {"*": category}
  - stage: consistency-substitute
  - stage: split-criterion
    criterion: discernibility
    branching: multiway
    min_leaf: 0
  - stage: leaf-probability
  - stage: compare
    csv: comparison.csv
  - stage: rough-sets
  - stage: export
    format: html
    to: report.html
