// Fills in the page, from top to bottom.

const mostFindingsUnfolded = 3;
const mostTensorsShown = 300;

function findingCard({ severity, rule, place, message, advice }) {
  return element(
    "div",
    `finding ${severity}`,
    element("h2", "", `${severity}: ${rule} at ${place}`),
    element("p", "", message),
    advice ? element("p", "aside", advice) : "",
  );
}

function folded(title, nodes) {
  if (nodes.length === 0) return [];
  return [element("details", "", element("summary", "aside", title), ...nodes)];
}

function counted(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

function basis() {
  const { steps, savedSteps, limits } = data.restsOn;
  return element("p", "basis", `${savedSteps} of ${counted(steps, "step")} saved. ${limits}`.trim());
}

function verdict() {
  const card = (kind, text) => element("div", `finding ${kind}`, element("h2", "", text));
  if (data.inconclusive) return [card("warning", "The trial has too little to judge.")];
  const where = data.restsOn.limits ? " in what was seen" : "";
  return data.faulty ? [] : [card("healthy", `Nothing went wrong${where}.`)];
}

function ruleOutcomes() {
  const having = (status) => data.rules.items.filter((rule) => rule.status === status);
  const [passed, unjudged] = [having("passed"), having("not_evaluated")];
  const lines = unjudged.map(({ name, needs }) => `${name} needs ${needs}.`);
  if (passed.length > 0) lines.unshift(`Passed: ${passed.map((rule) => rule.name).join(", ")}.`);
  return folded(
    `${counted(passed.length, "rule")} passed, and ${unjudged.length} could not be evaluated`,
    [...lines.map((line) => element("p", "aside", line)), ...omitted(data.rules, "rules")],
  );
}

function showDiagnosis() {
  const causes = [];
  for (const finding of data.findings.items) {
    if (finding.consequence && causes.length > 0) causes.at(-1).effects.push(finding);
    else causes.push({ finding, effects: [] });
  }
  const [shown, rest] = [new Map(), []];
  for (const { finding, effects } of causes) {
    const card = findingCard(finding);
    const rules = [...new Set(effects.map((effect) => effect.rule))].join(", ");
    const title = `It explains ${counted(effects.length, "more finding")}: ${rules}`;
    card.append(...folded(title, effects.map(findingCard)));
    if (shown.has(finding.rule) || shown.size === mostFindingsUnfolded) rest.push(card);
    else shown.set(finding.rule, card);
  }
  document
    .getElementById("diagnosis")
    .append(
      basis(),
      ...verdict(),
      ...shown.values(),
      ...folded(counted(rest.length, "more finding"), rest),
      ...omitted(data.findings, "findings"),
      ...ruleOutcomes(),
    );
}

function showCharts() {
  document
    .getElementById("charts")
    .append(
      ...curveChart(`Loss by ${stepWord}`, data.losses, 150),
      ...curveChart("Learning rate", data.learningRates, 70),
      ...heatMap("Gradient norm", data.gradients, magnitudeScale),
      ...heatMap("Activation size (root mean square)", data.activations, magnitudeScale),
      ...heatMap("Dead or saturated units", data.inactive, shareScale, { sampledApart: true }),
      ...heatMap("Zeros in activations", data.zeros, shareScale),
    );
}

function showTensors() {
  const words = document.getElementById("filter").value.toLowerCase().split(/\s+/);
  const matching = data.tensors.items.filter(([name, role]) =>
    words.every((word) => `${name} ${role}`.toLowerCase().includes(word)),
  );
  const rows = matching
    .slice(0, mostTensorsShown)
    .map((cells) => element("tr", "", ...cells.map((cell) => element("td", "", String(cell)))));
  document.querySelector("tbody").replaceChildren(...rows);
  const shown = `Showing ${rows.length} of ${data.tensors.items.length}. `;
  document.getElementById("shown").replaceChildren(shown, ...omitted(data.tensors, "tensors"));
}

document.getElementById("summary").textContent = data.summary;
document.getElementById("filter").oninput = showTensors;
showDiagnosis();
showCharts();
showTensors();
