const tuningName = (tuning) => `${tuning.kind} ${tuning.architecture}, ${tuning.timed_on ? `timed on ${tuning.timed_on}` : "chosen without timing"}`;
const portLines = (ports) => ports?.map((port) => `${port.name}  ${port.type}[${port.shape?.join(", ") ?? "..."}]`).join("\n");

function fusedGraph({ layers }) {
  if (!layers.length) return [html("p", {}, "There are no layers, or another version of Kiln made them.")];
  const stored = (layer) => layer.output.split("[")[0];
  const colourOf = (layer) => precisionColour(stored(layer));
  const graph = graphOf(layers, colourOf);
  const list = new List(layers, {
    noun: "layers",
    tall: true,
    columns: [
      { title: "graph", width: graph.width, show: () => "" },
      { title: "#", width: 50, show: (_, index) => index + 1 },
      { title: "op", width: 105, show: (layer) => layer.op },
      { title: "precision", width: 80, show: (layer) => layer.precision },
      { title: "output", width: 200, show: (layer) => tag(colourOf(layer), layer.output) },
      { title: "kernel", show: (layer) => layer.kernels[0] },
      { title: "nodes", show: (layer) => shortName(layer.nodes) },
    ],
    details: (layer) => ({
      "your nodes": layer.nodes.join("\n"),
      op: layer.op,
      precision: layer.precision,
      output: layer.output,
      "kernels, of which the first that suits the sizes runs": layer.kernels.join("\n"),
      reads: [...layer.inputs, ...layer.reads.map((source) => `#${source + 1} ${shortName(layers[source].nodes)}`)].join("\n"),
    }),
  });
  graph.attach(list);
  const types = layers.map(stored);
  const entries = [...new Set(types)].map((type) => ({
    colour: precisionColour(type),
    label: `${types.filter((each) => each === type).length} stored in ${type}`,
  }));
  return [legend(entries), list.element];
}

function inspectPage(report) {
  const tunings = report.tunings ?? [];
  const place = html("div");
  const show = (index) => place.replaceChildren(...fusedGraph(tunings[index]));
  const choice = html(
    "select",
    { "aria-label": "Device", onchange: () => show(choice.selectedIndex) },
    tunings.map((tuning) => html("option", {}, tuningName(tuning))),
  );
  // A GPU's says more, since a CPU computes everything in FP32.
  choice.selectedIndex = greatest([tunings.findIndex((tuning) => tuning.kind !== "cpu")]);
  if (tunings.length) show(choice.selectedIndex);
  return [
    facts({
      inputs: portLines(report.inputs),
      outputs: portLines(report.outputs),
      nodes: report.operators && sum(Object.values(report.operators)),
      weights: report.parameters && `${report.parameters.toLocaleString("en")} values, ${bytes(report.weight_bytes)}`,
      precision: report.options?.precision,
      "specialised on first use": report.specialised,
      "it cannot be built": report.obstacle,
    }),
    tunings.length && html("h2", {}, "Fused graph for ", tunings.length > 1 ? choice : tuningName(tunings[0])),
    place,
  ];
}
