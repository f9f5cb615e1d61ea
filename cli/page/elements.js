// Every element is made here, and every string becomes a text node, so no name of the model is ever read as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child || child === 0) element.append(child);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Those without a value are left out. */
function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return html("dl", { class: "facts" }, given.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
}

function legend(entries) {
  return html("div", { class: "legend" }, entries.map(({ colour, label }) => html("span", { class: colour }, label)));
}

const tag = (colour, text) => html("span", { class: `tag ${colour}` }, text);
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const greatest = (numbers, least = 0) => numbers.reduce((a, b) => Math.max(a, b), least);

function withPrefix(amount, step, units) {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log(amount) / Math.log(step))));
  return `${power ? (amount / step ** power).toFixed(1) : Math.round(amount)} ${units[power]}`;
}

const bytes = (count) => withPrefix(count, 1024, ["B", "KiB", "MiB", "GiB"]);
const flops = (count) => withPrefix(count, 1000, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);

/** The first of the user's nodes, and how many more there are. */
function shortName(nodes) {
  return nodes.length > 1 ? `${nodes[0]} +${nodes.length - 1}` : (nodes[0] ?? "(added)");
}

function precisionColour(type) {
  return { f32: "blue", f16: "orange", bf16: "purple", f64: "green", u8: "green", i8: "green" }[type] ?? "grey";
}
