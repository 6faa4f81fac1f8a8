# Which melons are good? CPADT weighs risk, gain and preferred columns.
steps:
  - stage: load
    path: data/watermelon.csv
    target: good
  - stage: split-criterion
    criterion:
      name: cpadt
      preferences: {color: 0.1, stem: 0.05, sound: 0.3, texture: 0.5, navel: 0.05, touch: 0.05}
    branching: multiway
    min_leaf: 0
  - stage: prune-by-confidence
    threshold: 0.7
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
  - stage: export
    template: rules_zh.txt.j2    # the same rules, worded in Chinese
    to: rules_zh.txt
