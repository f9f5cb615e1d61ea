#include <map>

#include "commands.h"
#include "console.h"
#include "import/tensorflow/tensorflow.h"
#include "json.h"
#include "names.h"
#include "optimize/simplify.h"
#include "prepare.h"
#include "runtime/scheduling.h"

namespace kiln::cli {
namespace {

/// Each part is given in both forms, and shown in the one that was asked for.
class Report {
 public:
  explicit Report(bool as_json) : as_json_(as_json) {}

  void add(const std::string& key, const Json& json, const std::string& heading, const std::vector<Row>& rows = {},
           std::string_view alignment = "ll") {
    members_.emplace_back(key, json);
    if (!heading.empty()) show(heading, rows, alignment);
  }
  void show(const std::string& heading, const std::vector<Row>& rows, std::string_view alignment) const {
    if (as_json_) return;
    print_line(heading);
    print_table(rows, alignment, "  ");
  }
  void finish() const {
    if (as_json_) print_line(Json::object(members_).text());
  }

 private:
  bool as_json_;
  Json::Members members_;
};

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

void report_options(Report& report, const PlanData& plan) {
  const PlanOptions& options = plan.options;
  std::vector<Row> rows{{"precision", std::string(name_of(options.precision))},
                        {"io-type", options.half_io ? "f16" : "model"},
                        {"io-layout", options.channels_last_io ? "nhwc" : "model"},
                        {"effort", strf("{}", options.effort)},
                        {"kernels", options.vendor_libraries ? "all" : "generated"}};
  for (const auto& [name, range] : options.dims) {
    rows.push_back({"dim " + name, strf("{}:{}:{}", range.least, range.usual, range.greatest)});
  }
  for (const auto& [key, value] : plan.metadata) rows.push_back({key, value});
  Json::Members members;
  for (const Row& row : rows) members.emplace_back(row[0], row[1]);
  report.add("options", Json::object(members), "options:", rows);
}

void report_tunings(Report& report, const PlanData& plan) {
  std::vector<Json> tunings;
  for (const Tuning& tuning : plan.tunings) {
    Schedule schedule = runtime::schedule_for(*plan.graph, plan.options, tuning.kind);
    const bool current =
        runtime::schedule_digest(schedule) == tuning.schedule_digest && schedule.groups.size() == tuning.picks.size();
    if (!current) schedule.groups.clear();
    std::vector<Row> rows{{"op", "output", "kernels", "nodes"}};
    std::vector<Json> groups;
    for (const Group& group : schedule.groups) {
      const std::vector<Tuning::Pick>& picks = tuning.picks[groups.size()];
      const auto kernel = [](const Tuning::Pick& pick) {
        return pick.covers == 1 ? pick.kernel : strf("{} (with the next {})", pick.kernel, pick.covers - 1);
      };
      const std::string output = Type{group.output.dtype, group.output.shape}.text();
      rows.push_back({std::string(name_of(group.op)), output, join(picks, " | ", kernel), short_name(group.origin)});
      groups.push_back(Json::object({{"nodes", node_names(group.origin)},
                                     {"op", name_of(group.op)},
                                     {"output", output},
                                     {"kernels", Json::list(picks, kernel)}}));
    }
    if (!current) rows = {{"made by another version of Kiln, so it is made again when the plan is loaded"}};
    report.show(strf("{} layers for {} {}, {}:", tuning.picks.size(), tuning.kind, tuning.architecture,
                     tuning.device.empty() ? "chosen without timing" : "timed on " + tuning.device),
                rows, "llll");
    tunings.push_back(Json::object({{"kind", tuning.kind},
                                    {"architecture", tuning.architecture},
                                    {"timed_on", tuning.device},
                                    {"layers", Json::list(groups)}}));
  }
  report.add("tunings", Json::list(tunings), "");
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
  const ModelSource source = ModelSource::from_file(options.file);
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
    report_options(report, plan);
    report_tunings(report, plan);
    if (options.show_graph) report_graph(*plan.graph);
  } else if (const std::unique_ptr<Graph> graph = report_model(report, source, options, log)) {
    report_ports(report, "inputs", api::inputs_of(*graph));
    report_ports(report, "outputs", api::outputs_of(*graph));
    report_contents(report, *graph);
    if (options.show_graph) report_graph(*api::at_place(source.name, [&] { return simplify(*graph, log); }));
  }
  report.finish();
}

}  // namespace kiln::cli
