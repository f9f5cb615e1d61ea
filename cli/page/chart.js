// A scale has `ticks`, their `label`, and the `share` of the height at which a value lies.

function linearScale(top) {
  const decade = 10 ** Math.floor(Math.log10(top / 5 || 1));
  const step = decade * [1, 2, 5, 10].find((factor) => 5 * factor * decade >= top);
  const count = Math.ceil(top / step) || 1;
  return {
    ticks: Array.from({ length: count + 1 }, (_, index) => index * step),
    label: (value) => String(Number(value.toPrecision(3))),
    share: (value) => value / (count * step),
  };
}

/** Zero lies on the lower edge, and infinity on the upper. */
function logScale(values) {
  const powers = values.filter((value) => value > 0 && value < Infinity).map(Math.log10);
  const high = Math.ceil(greatest(powers, -6) + 0.05);
  const low = Math.max(-12, Math.floor(-greatest(powers.map((power) => -power), 3 - high)));
  const stride = Math.ceil((high - low) / 8);
  return {
    ticks: Array.from({ length: Math.floor((high - low) / stride) + 1 }, (_, index) => 10 ** (high - index * stride)),
    label: (value) => value.toExponential(0),
    share: (value) => Math.min(1, Math.max(0, (Math.log10(value) - low) / (high - low))),
  };
}

/**
 * The items of a list from left to right; a click chooses one. Each of `series` has a `shape` (line, dots, bars or
 * level), a `colour`, a `label`, and `values` with undefined for a gap. It is one path, however many items there are.
 */
function chart(title, list, scale, series) {
  const margin = { left: 52, right: 8, top: 8, bottom: 20 };
  const count = list.items.length;
  const cursor = svg("path", { class: "cursor" });
  const picture = svg("svg", { class: "chart", role: "img", "aria-label": title });
  const pitch = () => (picture.clientWidth - margin.left - margin.right) / count;
  const x = (index) => margin.left + (index + 0.5) * pitch();

  function showCursor() {
    if (list.chosen >= 0) cursor.setAttribute("d", `M${x(list.chosen)} 0V${picture.clientHeight - margin.bottom}`);
  }

  function draw() {
    const [step, right, bottom] = [pitch(), picture.clientWidth - margin.right, picture.clientHeight - margin.bottom];
    const y = (value) => bottom - scale.share(value) * (bottom - margin.top);
    const bar = Math.min(40, Math.max(1, 0.8 * step));
    const strokes = {
      line: (left, top, first) => (first ? `M${left} ${top}h0` : `L${left} ${top}`),
      dots: (left, top) => `M${left} ${top}h0`,
      bars: (left, top) => `M${left - bar / 2} ${bottom}V${top}h${bar}V${bottom}z`,
      level: (_, top) => `M${margin.left} ${top}H${right}`,
    };
    const paths = series.map(({ shape, colour, values, size = Math.min(5, Math.max(2, step)) }) => {
      const points = values.flatMap((value, index) => (value === undefined ? [] : [[margin.left + (index + 0.5) * step, y(value)]]));
      const d = points.map(([left, top], place) => strokes[shape](left, top, place === 0)).join("");
      return svg("path", { class: `${shape} ${colour}`, d, "stroke-width": shape === "dots" ? size : 1 });
    });
    const grid = scale.ticks.flatMap((tick) => [
      svg("path", { class: "grid", d: strokes.level(0, y(tick)) }),
      svg("text", { x: margin.left - 6, y: y(tick) + 4, "text-anchor": "end" }, scale.label(tick)),
    ]);
    const positions = linearScale(count).ticks.filter((tick) => Number.isInteger(tick) && tick >= 1 && tick <= count);
    const marks = positions.map((tick) => svg("text", { x: x(tick - 1), y: bottom + 15, "text-anchor": tick < count ? "middle" : "end" }, tick));
    picture.replaceChildren(...grid, ...marks, ...paths, cursor);
    showCursor();
  }

  picture.addEventListener("click", (event) => {
    const index = Math.floor((event.clientX - picture.getBoundingClientRect().left - margin.left) / pitch());
    list.choose(Math.min(count - 1, Math.max(0, index)));
  });
  list.addEventListener("choose", showCursor);
  new ResizeObserver(draw).observe(picture);
  return html("section", {}, html("h2", {}, title), legend(series), picture);
}
