# One table, read once, branches into three criteria.
steps:
  - stage: load
    path: data/penguins.csv
    target: class

  - {id: information-gain, from: load, stage: split-criterion, criterion: information-gain}
  - {stage: prune-by-error}
  - {id: information-gain-rules, stage: leaf-probability}
  - {stage: export, format: markdown, to: information-gain.md}

  - {id: gain-ratio, from: load, stage: split-criterion, criterion: gain-ratio}
  - {stage: prune-by-error}
  - {id: gain-ratio-rules, stage: leaf-probability}
  - {stage: export, format: markdown, to: gain-ratio.md}

  - {id: gini, from: load, stage: split-criterion, criterion: gini}
  - {stage: prune-by-error}
  - {id: gini-rules, stage: leaf-probability}
  - {stage: export, format: markdown, to: gini.md}
