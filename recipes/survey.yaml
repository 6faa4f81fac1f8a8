# Who will renew? A survey with tick-all questions and sampling weights.
# The data is GENERATED, by benchmarks/survey.py: nobody gave these answers.
steps:
  - stage: load
    path: data/survey_generated.csv
    target: renews
    weight: weight
    skip_rows: 1              # the questions' wording, under the column names
    missing: [Prefer not to say]
    columns:
      age: {cuts: [25, 35, 50, 65]}
      satisfaction: {levels: [Very low, Low, Neutral, High, Very high]}
      devices:                # several answers in one cell
        kind: tags
        separator: ","
        options: ["TV, console or stick"]
      problems:               # a 0/1 column for each answer
        kind: tags
        from: "Q5_*"
    summary: true
  - stage: split-criterion
    max_depth: 3
    min_leaf: 25
  - stage: prune-by-error
  - stage: leaf-probability
  - stage: export
    format: rules
  - stage: export
    format: markdown
    to: report.md
  - stage: export
    format: json
    to: model.json
