// What the other scripts share. The trial's text reaches the page through `element` alone, which
// never parses it.

const data = JSON.parse(document.getElementById("data").textContent);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

function aside(...children) {
  return element("span", "aside", ...children);
}

/** A patch of colour in a legend. */
function key(background, className = "") {
  return styled(element("span", `key ${className}`), { background });
}

function omitted(list, things) {
  return list.omitted > 0 ? [aside(`${list.omitted} more ${things} are left out.`)] : [];
}

function percent(share) {
  return `${100 * share}%`;
}

function shortNumber(value, digits = 3) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  return size > 0 && (size < 1e-3 || size >= 1e5) ? rounded.toExponential() : String(rounded);
}

/** About `count` round numbers from `low` to `high`, at least `least` apart. */
function roundNumbers(low, high, count, least = 0) {
  const rough = Math.max((high - low) / count, least);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: count + 1 }, (_, i) => (first + i) * step).filter((x) => x <= high);
}
