// The frame of every chart: the shared axis of steps, the marks of findings, and the tooltip.

const edges = data.axis.edges;
const columns = edges.length - 1;
const stepsInAColumn = edges[1] - edges[0];
const stepWord = data.axis.mode === "GLOBAL" ? "step" : `${data.axis.mode} step`;

function stepTicks() {
  const ticks = roundNumbers(edges[0], edges[columns] - 1, 10, 1).map((step) => {
    const left = percent((step - edges[0] + 0.5) / (columns * stepsInAColumn));
    return styled(element("span", "", String(step)), { left });
  });
  return element("div", "ticks", ...ticks);
}

/** One mark for each column that has findings, in the style of its first. */
function findingMarks() {
  const marks = new Map();
  for (const { column, severity, consequence } of data.findings.items) {
    if (marks.has(column)) continue;
    const mark = element("div", `mark ${severity} ${consequence ? "consequence" : ""}`);
    marks.set(column, styled(mark, { left: percent((column + 0.5) / columns) }));
  }
  return marks.values();
}

function addTooltip(plot, describe) {
  const tooltip = document.getElementById("tooltip");
  plot.onmouseleave = () => (tooltip.hidden = true);
  plot.onmousemove = ({ clientX, clientY }) => {
    const box = plot.getBoundingClientRect();
    const inside = (share) => Math.min(Math.max(share, 0), 0.99999);
    const column = Math.floor(inside((clientX - box.left) / box.width) * columns);
    const [first, last] = [edges[column], edges[column + 1] - 1];
    const findings = data.findings.items.filter((finding) => finding.column === column);
    tooltip.textContent = [
      first === last ? `${stepWord} ${first}` : `${stepWord}s ${first} to ${last}`,
      ...describe(column, inside((clientY - box.top) / box.height)),
      ...new Set(findings.map(({ severity, rule }) => `${severity}: ${rule}`)),
    ].join("\n");
    tooltip.hidden = false;
    const left = clientX > innerWidth / 2 ? clientX - tooltip.offsetWidth - 12 : clientX + 12;
    styled(tooltip, { left: `${left}px`, top: `${clientY + 12}px` });
  };
}

/**
 * `labels` are pairs of a text and its share of the way down. `describe` takes a column and such a
 * share, and returns the tooltip's lines.
 */
function figure({ title, legend, drawing, height, labels, describe }) {
  const plot = element("div", "plot", drawing, ...findingMarks());
  addTooltip(plot, describe);
  const label = ([text, down]) =>
    styled(element("div", "", element("bdi", "", text)), { top: percent(down) });
  return element(
    "figure",
    "",
    element("div", "heading", element("h2", "", title), ...legend),
    element("div", "labels", ...labels.map(label)),
    styled(plot, { height: `${height}px` }),
    stepTicks(),
  );
}
