// Curves. A column that covers several values draws their mean, in a band from least to greatest.

const curveColours = ["#2f74d0", "#e08a1e", "#2a9d6f", "#9a5fd0", "#1fa3b8", "#a3823c"];

/** A point for each column in which something was saved. */
function pointsOf(curve) {
  return curve.points.flatMap((text, column) => {
    const [low, mean, high, broken] = text.split(" ").map(Number);
    return text ? [{ column, low, mean, high, broken: broken === 1 }] : [];
  });
}

function hasValue(point) {
  return Number.isFinite(point.mean);
}

/** `down` gives a value's share of the way down. A wide, positive range gets a log scale. */
function verticalScale(points, tickCount) {
  if (points.length === 0) return { down: () => 0, ticks: [] };
  const least = points.reduce((bound, point) => Math.min(bound, point.low), Infinity);
  const most = points.reduce((bound, point) => Math.max(bound, point.high), -Infinity);
  const logarithmic = least > 0 && most > 100 * least;
  const position = logarithmic ? Math.log10 : (value) => value;
  const margin = (position(most) - position(least) || Math.abs(most) || 1) / 12;
  const [low, high] = [position(least) - margin, position(most) + margin];
  const ticks = roundNumbers(low, high, tickCount, logarithmic ? 1 : 0);
  return {
    logarithmic,
    down: (value) => (high - position(value)) / (high - low),
    ticks: logarithmic ? ticks.map((power) => 10 ** power) : ticks,
  };
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function drawCurve({ points, colour }, scale) {
  const known = points.filter(hasValue);
  const broken = points.filter((point) => point.broken);
  const trace = (field) => known.map((each) => `${each.column + 0.5},${scale.down(each[field])}`);
  const path = (className, pieces) => shape("path", { class: className, d: pieces.join("") });
  const through = (places) => places.map((place, i) => (i === 0 ? "M" : "L") + place);
  return shape(
    "g",
    { color: colour },
    path("broken", broken.map(({ column }) => `M${column},0h1v1h-1z`)),
    path("band", through([...trace("high"), ...trace("low").reverse()])),
    path("line", through(trace("mean"))),
    path("dots", known.length <= 30 ? trace("mean").map((place) => `M${place}h0`) : []),
  );
}

function describePoint({ name, points }, column) {
  const point = points.find((each) => each.column === column);
  if (!point) return [];
  const parts = hasValue(point) ? [shortNumber(point.mean, 5)] : [];
  if (point.low < point.high)
    parts.push(`from ${shortNumber(point.low)} to ${shortNumber(point.high)}`);
  if (point.broken) parts.push("NaN or infinity");
  return [`${name}: ${parts.join(", ")}`];
}

function curveChart(title, list, height) {
  if (list.items.length === 0) return [];
  const severalModes = new Set(list.items.map((curve) => curve.mode)).size > 1;
  const curves = list.items.map((curve, i) => ({
    name: severalModes ? `${curve.name} (${curve.mode})` : curve.name,
    points: pointsOf(curve),
    colour: curveColours[i % curveColours.length],
  }));
  const points = curves.flatMap((curve) => curve.points);
  const scale = verticalScale(points.filter(hasValue), Math.ceil(height / 18));
  const legend = curves.map(({ name, colour }) => aside(key(colour), name));
  if (points.some((point) => point.broken)) legend.push(aside(key("#d1242f44"), "NaN or infinity"));
  if (scale.logarithmic) legend.push(aside("log scale"));
  const grid = scale.ticks.map((tick) => `M0,${scale.down(tick)}H${columns}`).join("");
  const drawing = shape(
    "svg",
    { viewBox: `0 0 ${columns} 1`, preserveAspectRatio: "none" },
    shape("path", { class: "grid", d: grid }),
    ...curves.map((curve) => drawCurve(curve, scale)),
  );
  return [
    figure({
      title,
      legend: [...legend, ...omitted(list, "curves")],
      drawing,
      height,
      labels: scale.ticks.map((tick) => [shortNumber(tick, 6), scale.down(tick)]),
      describe: (column) => curves.flatMap((curve) => describePoint(curve, column)),
    }),
  ];
}
