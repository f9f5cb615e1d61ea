function benchPage(report) {
  const { layers } = report;
  const total = sum(layers.map((layer) => layer.ms));
  const floor = sum(layers.map((layer) => layer.floor_ms));
  const longest = greatest(layers.map((layer) => Math.max(layer.ms, layer.floor_ms)));
  const excess = (layer) => Math.max(0, layer.ms - layer.floor_ms);
  const figure = (title, key, text) => ({ title, key, width: 92, show: (layer) => text(key(layer)) });
  const ms = (time) => time.toFixed(4);
  const meter = (colour, share, inner) => html("span", { class: `meter ${colour}`, style: `width: ${100 * Math.min(1, share || 0)}%` }, inner);

  const list = new List(layers, {
    noun: "layers",
    columns: [
      positionColumn,
      figure("ms", (layer) => layer.ms, ms),
      figure("over floor", excess, ms),
      figure("of limit", (layer) => layer.share_of_limit, percent),
      { title: "", width: 100, show: (layer) => meter("pale", layer.ms / longest, meter("blue", layer.share_of_limit)) },
      { title: "op", width: 100, show: (layer) => layer.op },
      { title: "kernel", show: (layer) => layer.kernel },
      { title: "nodes", show: (layer) => shortName(layer.nodes) },
    ],
    details: (layer) => ({
      "your nodes": layer.nodes.join("\n"),
      op: layer.op,
      output: layer.output,
      kernel: layer.kernel,
      time: `${ms(layer.ms)} ms, ${percent(layer.ms / total || 0)} of all layers`,
      floor: `${ms(layer.floor_ms)} ms`,
      arithmetic: flops(layer.flops),
      "memory traffic": bytes(layer.bytes),
    }),
  });
  const excesses = layers.map(excess);
  list.startAt(excesses.indexOf(greatest(excesses)));

  const byOperator = new Map();
  for (const layer of layers) byOperator.set(layer.op, (byOperator.get(layer.op) ?? 0) + layer.ms);
  const leading = [...byOperator].sort((a, b) => b[1] - a[1]).slice(0, 5);
  return [
    facts({
      device: `${report.device} (${report.hardware})`,
      inputs: Object.entries(report.shapes).map(([name, shape]) => `${name} [${shape.join(", ")}]`).join("\n"),
      latency: `median ${report.median_ms.toFixed(3)} ms, p99 ${report.p99_ms.toFixed(3)} ms`,
      memory: bytes(report.memory_bytes),
      "layers, timed one by one": `${total.toFixed(3)} ms against a floor of ${floor.toFixed(3)} ms`,
      "by operator": leading.map(([op, time]) => `${op} ${percent(time / total || 0)}`).join(", "),
    }),
    layers.length &&
      chart("Time against the floor, in ms", list, linearScale(longest), [
        { shape: "bars", colour: "pale", label: "measured", values: layers.map((layer) => layer.ms) },
        { shape: "bars", colour: "blue", label: "floor: at the hardware's limit", values: layers.map((layer) => layer.floor_ms) },
      ]),
    list.element,
  ];
}
