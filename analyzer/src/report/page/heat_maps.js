// Heat maps, with a row for each layer in order of execution. A cell is the largest of its values.

const ramp = [[24, 28, 74], [48, 84, 150], [36, 148, 150], [112, 202, 112], [250, 232, 76]];
const brokenColour = [226, 42, 58];
const blank = -1;
const rowHeight = 14;
const tallestMap = 600;

function colourAt(share) {
  const place = Math.min(Math.max(share, 0), 1) * (ramp.length - 1);
  const below = Math.min(Math.floor(place), ramp.length - 2);
  return ramp[below].map((low, i) => low + (ramp[below + 1][i] - low) * (place - below));
}

/** Logarithmic. The outer hundredths take the end colours, so that a spike washes out nothing. */
function magnitudeScale(rows) {
  const sizes = rows.flatMap((row) => row.cells).filter((cell) => cell > 0 && cell < Infinity);
  sizes.sort((a, b) => a - b);
  const outer = Math.floor(sizes.length / 100);
  const low = sizes[outer] ?? 1;
  const high = Math.max(sizes.at(-1 - outer) ?? 1, 2 * low);
  return {
    ends: [`≤ ${shortNumber(low, 2)}`, `≥ ${shortNumber(high, 2)}`],
    share: (value) => Math.log(value / low) / Math.log(high / low),
    text: shortNumber,
  };
}

function shareScale() {
  return {
    ends: ["0%", "100%"],
    share: (value) => value,
    text: (value) => `${shortNumber(100 * value)}%`,
  };
}

/** For each column, the last at or before it in which anything was saved. */
function savedColumns(rows) {
  let last = 0;
  return Array.from({ length: columns }, (_, column) => {
    if (rows.some((row) => row.cells[column] !== blank)) last = column;
    return last;
  });
}

function paint(rows, saved, scale) {
  const canvas = Object.assign(element("canvas"), { width: columns, height: rows.length });
  const image = new ImageData(columns, rows.length);
  rows.forEach((row, y) => {
    saved[y].forEach((column, x) => {
      const cell = row.cells[column];
      if (cell === blank) return;
      const colour = cell === Infinity ? brokenColour : colourAt(scale.share(cell));
      image.data.set([...colour, 255], 4 * (y * columns + x));
    });
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** A cell lasts until the map's next saved column or, if rows are `sampledApart`, its own row's. */
function heatMap(title, given, scaleOf, { sampledApart = false } = {}) {
  if (given.length === 0) return [];
  const rows = given.map(({ name, others, cells }) => ({
    name: others > 0 ? `${name} +${others}` : name,
    cells: cells.split(" ").map((cell) => (cell === "inf" ? Infinity : Number(cell))),
  }));
  const scale = scaleOf(rows);
  const together = savedColumns(rows);
  const saved = rows.map((row) => (sampledApart ? savedColumns([row]) : together));
  const height = Math.min(rows.length * rowHeight, tallestMap);
  const rowsToALabel = Math.ceil((rows.length * rowHeight) / height);
  const gradient = `linear-gradient(to right, ${ramp.map((colour) => `rgb(${colour})`)})`;
  const legend = [aside(scale.ends[0], key(gradient, "ramp"), scale.ends[1])];
  if (rows.some((row) => row.cells.includes(Infinity)))
    legend.push(aside(key(`rgb(${brokenColour})`), "NaN or infinity"));
  const describe = (column, down) => {
    const y = Math.floor(down * rows.length);
    const [name, source] = [rows[y].name, saved[y][column]];
    const cell = rows[y].cells[source];
    if (cell === blank) return [`${name}: not saved`];
    const since = source < column ? `, as of ${stepWord} ${edges[source]}` : "";
    return [`${name}: ${cell === Infinity ? "NaN or infinity" : scale.text(cell)}${since}`];
  };
  const labels = rows
    .map((row, y) => [row.name, (y + 0.5) / rows.length])
    .filter((_, y) => y % rowsToALabel === 0);
  return [figure({ title, legend, drawing: paint(rows, saved, scale), height, labels, describe })];
}
