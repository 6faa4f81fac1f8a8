// Reads {model, rows} on standard input, and evaluates the decision tables with feelin.
import { readFileSync } from "node:fs";
import { DmnModdle } from "dmn-moddle";
import { evaluate, unaryTest } from "feelin";

const { model, rows } = JSON.parse(readFileSync(0, "utf8"));
const { rootElement, warnings } = await new DmnModdle().fromXML(model);
if (warnings.length) throw new Error(warnings[0].message);
// Each decision needs only those after it, and the first is the answer.
const decisions = rootElement.drgElement.filter((element) => element.decisionLogic).reverse();

function decide(table, known) {
  const inputs = table.input.map((input) => evaluate(input.inputExpression.text, known).value);
  const holds = ({ text }, i) => text === "-" || unaryTest(text, { "?": inputs[i] }).value === true;
  const matches = (rule) => rule.inputEntry.every(holds);
  const outputs = (rule) => rule.outputEntry.map((entry) => evaluate(entry.text, known).value);
  if (table.aggregation === "SUM") {
    return table.rule.filter(matches).flatMap(outputs).reduce((sum, term) => sum + term);
  }
  const found = outputs(table.rule.find(matches));
  return Object.fromEntries(table.output.map((output, i) => [output.name, found[i]]));
}

const results = rows.map((row) => {
  for (const { name, decisionLogic } of decisions) row[name] = decide(decisionLogic, row);
  return row.decision;
});
console.log(JSON.stringify(results));
