const HARMLESS = ["exact", "rounding", "inherited"];

const errorOf = (value) => value ?? Infinity; // JSON has null for NaN and infinity.
const errorText = (value) => (value === Infinity ? "not finite" : value && value.toExponential(1));

function findingBox(finding, list) {
  const places = [
    finding.module_type && (finding.module ? `module "${finding.module}" (${finding.module_type})` : finding.module_type),
    finding.node && `node "${finding.node}" (${finding.op})`,
  ].filter(Boolean);
  const row = rowOf(finding, list.items);
  return html(
    "div",
    { class: `finding ${finding.alarm ? "red" : "grey"}` },
    row >= 0 && html("button", { onclick: () => list.choose(row) }, "Show"),
    html("p", {}, html("b", {}, finding.alarm ? "" : "note: ", finding.cause), places.length ? ` in ${places.join(", ")}` : ""),
    html("p", {}, finding.message),
    finding.remedy && html("p", {}, html("span", { class: "faint" }, "remedy: "), finding.remedy),
  );
}

function rowOf(finding, tensors) {
  const own = tensors.findIndex((tensor) => tensor.name === finding.tensor);
  return own >= 0 ? own : tensors.findIndex((tensor) => tensor.nodes.includes(finding.node));
}

function errorChart(report, list) {
  const { tensors } = report;
  const blamed = new Set(report.findings.filter((finding) => finding.alarm).map((finding) => rowOf(finding, tensors)));
  const worst = (tensor) => Math.max(errorOf(tensor.error), tensor.expected ?? 0);
  const series = [
    { shape: "level", colour: "grey", label: "one rounding", values: [report.rounding] },
    { shape: "level", colour: "green", label: "tolerance of the outputs", values: [report.tolerance] },
    { shape: "dots", colour: "orange", label: "made by the layer", values: tensors.map((tensor) => errorOf(tensor.made)) },
    { shape: "line", colour: "blue", label: "error so far", values: tensors.map((tensor) => errorOf(tensor.error)) },
    { shape: "dots", colour: "purple", size: 7, label: "against the expected", values: tensors.map((tensor) => tensor.expected ?? undefined) },
    { shape: "dots", colour: "red", size: 11, label: "to blame", values: tensors.map((tensor, index) => (blamed.has(index) ? worst(tensor) : undefined)) },
  ].filter(({ values }) => values.some((value) => value !== undefined));
  return chart("Error by depth, relative to the reference", list, logScale(series.flatMap(({ values }) => values)), series);
}

function diffPage(report) {
  const errorColumn = (title) => ({ title, width: 88, key: (tensor) => errorOf(tensor[title]), show: (tensor) => errorText(errorOf(tensor[title])) });
  const list = new List(report.tensors, {
    noun: "tensors",
    columns: [
      positionColumn,
      { title: "tensor", show: (tensor) => tensor.name },
      { title: "op", width: 110, show: (tensor) => tensor.op },
      { title: "type", width: 54, show: (tensor) => tag(precisionColour(tensor.dtype), tensor.dtype) },
      ...["error", "made", "inherited"].map(errorColumn),
      { title: "verdict", width: 180, show: ({ verdict }) => (HARMLESS.includes(verdict) ? verdict : tag("red", verdict)) },
    ],
    details: (tensor) => ({
      tensor: tensor.name,
      "your nodes": tensor.nodes.join("\n"),
      kernel: tensor.kernel,
      "stored as": `${tensor.dtype}[${tensor.shape.join(", ")}]`,
      "largest magnitude": tensor.magnitude?.toPrecision(3),
      "against the expected": errorText(tensor.expected),
      verdict: tensor.verdict,
    }),
  });
  if (report.first_bad) list.startAt(rowOf(report.first_bad, report.tensors));
  const measured = report.tensors.length > 0;
  return [
    html("p", { class: "verdict" }, tag(report.ok ? "green" : "red", report.ok ? "No fault. " : "Differs. "), report.summary),
    facts({
      "PyTorch against itself": report.stages?.pytorch,
      "ONNX against PyTorch": report.stages?.export,
      "the engine against ONNX": report.stages?.engine,
      device: report.device,
      precision: report.precision && report.precision + (report.simulated ? ", a GPU's rounding simulated" : ""),
      "made-up inputs": report.made_up_inputs.join("\n"),
      "smallest model": report.reduced,
    }),
    html("div", { class: "findings" }, report.findings.map((finding) => findingBox(finding, list))),
    measured && errorChart(report, list),
    measured && list.element,
  ];
}
