#include <algorithm>
#include <map>

#include "commands.h"
#include "console.h"
#include "destinations.h"
#include "import/tensorflow/tensorflow.h"
#include "inspect_plan.h"
#include "json.h"
#include "optimize/simplify.h"
#include "prepare.h"
#include "runtime/scheduling.h"

namespace kiln::cli {
namespace {

void report_ports(Report& report, const std::string& role, const std::vector<Port>& ports) {
  std::vector<Row> rows;
  rows.reserve(ports.size());
  for (const Port& port : ports) rows.push_back({port.name, api::type_text(port)});
  const auto size = [](const Dim& dim) { return dim.is_constant() ? Json(dim.value()) : Json(dim.text()); };
  const Json list = Json::list(ports, [&](const Port& port) {
    Json::Members members{{"name", port.name}, {"type", name_of(port.type.dtype)}};
    if (!port.open_rank) members.emplace_back("shape", Json::list(port.type.shape, size));
    return Json::object(members);
  });
  report.add(role, list, role + ":", rows);
}

void report_ends(Report& report, const std::string& role, const std::vector<tensorflow::End>& ends) {
  std::vector<Row> rows;
  std::vector<Json> list;
  for (const tensorflow::End& end : ends) {
    const auto size = [](int64_t each) { return each < 0 ? "?" : strf("{}", each); };
    rows.push_back({end.name, end.op, end.shape ? strf("{}[{}]", end.type, join(*end.shape, ", ", size)) : end.type});
    list.push_back(Json::object({{"name", end.name}, {"op", end.op}}));
  }
  report.add("likely_" + role, Json::list(list), strf("likely {}:", role), rows, "lll");
}

void report_contents(Report& report, const Graph& graph) {
  if (graph.question) {
    report.add(
        "specialised", graph.question->why,
        strf("specialised on first use: {}\nwhat follows is only the part that computes that", graph.question->why));
  }
  std::map<int64_t, std::string> sources;
  size_t parameters = 0, bytes = 0;
  for (const Node& node : graph.nodes()) {
    for (const auto& source : node.origin) sources[source->position] = source->op;
    if (const auto* weights = std::get_if<Constant>(&node.op)) {
      parameters += weights->value.count();
      bytes += weights->value.bytes().size;
    }
  }
  std::map<std::string, size_t> counts;
  for (const auto& [position, op] : sources) ++counts[op];
  std::vector<Row> rows;
  rows.reserve(counts.size());
  for (const auto& [op, count] : counts) rows.push_back({op, strf("{}", count)});
  report.add("operators", Json::object({counts.begin(), counts.end()}), "operators:", rows, "lr");
  report.add("parameters", parameters, "");
  report.add("weight_bytes", bytes, strf("weights: {} values, {}", parameters, describe_bytes(bytes)));
}

/// What stops a build or a load does not stop the rest of the report, unless options were given for that.
void unless_it_fails(Report& report, const Options& options, const std::function<void()>& work) {
  try {
    api::at_place(options.file, work);
  } catch (const Failure& failure) {
    if (!options.build_flags.empty() || !options.request.import.shapes.empty() || failure.fault() == Fault::cancelled)
      throw;
    report.add("memory_obstacle", failure.what(), strf("memory: not known, since {}", failure.what()));
  }
}

/// A model's kernels are timed only if that is asked for.
void report_build(Report& report, const ModelSource& source, const Options& options, const Log& log) {
  api::BuildRequest request = options.request;
  if (std::ranges::count(options.build_flags, "--effort") == 0) request.settings.options.effort = 0;
  const bool in_full = !options.html_file.empty() || !options.build_flags.empty();
  request.import.only_structure = options.calibration.empty() && request.settings.options.precision != Precision::int8;
  const Log quiet{.on_progress = log.on_progress};
  const PlanData plan =
      api::build_network(import_model(source, request.import, quiet), source, request, in_full ? log : quiet);
  if (in_full) report_plan(report, plan);
  report_memory(report, plan, options, quiet);
}

/// A TensorFlow graph is inspected to learn which options it needs, so its likely ends show even if the import fails.
/// Null in that case.
std::unique_ptr<Graph> report_model(Report& report, const ModelSource& source, const Options& options, const Log& log) {
  ImportOptions asked = options.request.import;
  asked.only_structure = !options.show_graph;
  const std::optional<tensorflow::Ends> ends = tensorflow::likely_ends(source);
  std::unique_ptr<Graph> graph;
  std::string obstacle;
  try {
    graph = import_model(source, asked, log);
  } catch (const Failure& failure) {
    if (!ends || failure.fault() != Fault::input) throw;
    obstacle = failure.what();
  }
  report.add("kind", "model", strf("{}: a model of {}", source.name, describe_bytes(source.bytes.size)));
  if (ends) report_ends(report, "inputs", ends->inputs), report_ends(report, "outputs", ends->outputs);
  if (graph == nullptr) report.add("obstacle", obstacle, "it cannot be built as it stands: " + obstacle);
  return graph;
}

}  // namespace

void inspect_command(const Options& options, const Log& log) {
  const ModelSource source = open_source(options.file, options.html_file);
  Report report(options.json);
  const auto report_graph = [&](const Graph& graph) { report.add("graph", graph.text(), "graph:\n" + graph.text()); };
  if (looks_like_plan(source.bytes.view())) {
    refuse_build_flags(options);
    const PlanData plan = read_plan(source.bytes, source.name);
    const Schedule schedule = runtime::schedule_for(*plan.graph, plan.options, "cpu");
    report.add("kind", "plan", strf("{}: a plan of {}", source.name, describe_bytes(source.bytes.size)));
    report_ports(report, "inputs", schedule.inputs);
    report_ports(report, "outputs",
                 plan.graph->question ? passed_ports(api::outputs_of(*plan.graph), plan.options) : schedule.outputs);
    report_contents(report, *plan.graph);
    report_plan(report, plan);
    unless_it_fails(report, options, [&] { report_memory(report, plan, options, {.on_progress = log.on_progress}); });
    if (options.show_graph) report_graph(*plan.graph);
  } else if (const std::unique_ptr<Graph> graph = report_model(report, source, options, log)) {
    report_ports(report, "inputs", api::inputs_of(*graph));
    report_ports(report, "outputs", api::outputs_of(*graph));
    report_contents(report, *graph);
    if (options.show_graph) report_graph(*api::at_place(source.name, [&] { return simplify(*graph, log); }));
    unless_it_fails(report, options, [&] { report_build(report, source, options, log); });
  }
  report.finish(options);
}

}  // namespace kiln::cli
