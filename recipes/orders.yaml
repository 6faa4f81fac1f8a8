# From a database to rules on a ratio and a weekday, and back to SQL.
# The rules are checked out of time. The orders are generated, and the query in orders.sql runs on
# data/orders.sqlite as it is.
steps:
  - stage: load
    path: data/orders.sqlite
    table: orders
    target: outcome
  - stage: derive
    columns:
      discount_share: discount / price
      day: weekday(placed)
  - {stage: split-criterion, max_depth: 3}
  - stage: leaf-probability
  - {stage: points, max_conditions: 1}
  - {stage: decide, budget: 20%}
  - {stage: evaluate, by_time: placed}     # learn from the earlier orders, test on the latest
  - {stage: export, id: print}
  - {stage: export, id: model, to: model.json}
  - {stage: export, id: report, to: report.html}
  - {stage: export, id: sql, to: orders.sql, dialect: sqlite, table: orders}
