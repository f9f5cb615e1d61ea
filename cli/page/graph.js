// The graph runs down the side of a list, a layer to a row, so it needs no layout and no zoom at any size.

/** A result keeps its lane until its last reader, who may take the lane over. */
function assignLanes(layers) {
  const lastReaders = layers.map((_, index) => index);
  layers.forEach((layer, index) => layer.reads.forEach((source) => (lastReaders[source] = Math.max(lastReaders[source], index))));
  const busyUntil = [];
  return layers.map((_, index) => {
    const free = busyUntil.findIndex((end) => end <= index);
    const lane = free < 0 ? busyUntil.length : free;
    busyUntil[lane] = lastReaders[index];
    return lane;
  });
}

/** Returns the `width` that the list's first column must leave, and `attach(list)`. */
function graphOf(layers, colourOf) {
  const lanes = assignLanes(layers);
  const laneCount = greatest(lanes) + 1;
  const pitch = Math.min(14, 240 / laneCount);
  const width = Math.max(60, 24 + pitch * laneCount);
  const x = (index) => 14 + pitch * lanes[index];

  function draw(picture, list) {
    const tops = new Map(list.shown.map((index, place) => [index, (place + 0.5) * ROW_HEIGHT]));
    const strokes = new Map();
    const add = (style, stroke) => strokes.set(style, (strokes.get(style) ?? "") + stroke);
    let chosen = "";
    for (const [index, top] of tops) {
      for (const source of layers[index].reads.filter((each) => tops.has(each))) {
        const bend = top - ROW_HEIGHT / 2;
        const edge = `M${x(source)} ${tops.get(source)}V${top - ROW_HEIGHT}C${x(source)} ${bend} ${x(index)} ${bend} ${x(index)} ${top}`;
        if (index === list.chosen || source === list.chosen) chosen += edge;
        else add(`edge ${colourOf(layers[source])}`, edge);
      }
    }
    add("edge chosen", chosen);
    for (const [index, top] of tops) add(`knot ${colourOf(layers[index])}`, `M${x(index) - 4} ${top}a4 4 0 1 0 8 0a4 4 0 1 0 -8 0`);
    picture.setAttribute("height", tops.size * ROW_HEIGHT);
    picture.replaceChildren(...[...strokes].map(([style, d]) => svg("path", { class: style, d })));
  }

  function attach(list) {
    const picture = svg("svg", { class: "graph", width, "aria-hidden": true });
    for (const change of ["arrange", "choose"]) list.addEventListener(change, () => draw(picture, list));
    list.scroller.append(picture);
    draw(picture, list);
  }

  return { width, attach };
}
