# Is Tsallis entropy any better than the built-in criteria?
matrix:
  split-criterion.criterion: [gain-ratio, gini, tsallis, {name: tsallis, q: 4}]
steps:
  - {stage: load, path: ../../recipes/data/penguins.csv, target: class}
  - {stage: split-criterion}
  - {stage: prune-by-error}
  - {stage: leaf-probability}
  - {stage: compare, csv: comparison.csv}
  - {stage: export, format: html, to: report.html}
