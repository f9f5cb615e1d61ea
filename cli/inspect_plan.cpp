#include "inspect_plan.h"

#include <algorithm>
#include <map>

#include "compile/load.h"
#include "compile/numerics.h"
#include "int8_report.h"
#include "layers.h"
#include "names.h"
#include "prepare.h"
#include "runtime/dim_ranges.h"
#include "runtime/engine_state.h"

namespace kiln::cli {
namespace {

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
  if (options.memory_limit > 0) rows.push_back({"memory-limit", describe_bytes(options.memory_limit)});
  if (options.scratch_limit > 0) rows.push_back({"scratch-limit", describe_bytes(options.scratch_limit)});
  if (options.tolerance > 0) rows.push_back({"tolerance", strf("{}", options.tolerance)});
  if (!options.keep_fp32.empty()) rows.push_back({"keep-fp32", join(options.keep_fp32, " ")});
  for (const auto& [key, value] : plan.metadata) rows.push_back({key, value});
  Json::Members members;
  for (const Row& row : rows) members.emplace_back(row[0], row[1]);
  report.add("options", Json::object(members), "options:", rows);
}

Json fused_layer_json(const FusedLayer& layer) {
  return Json::object({{"nodes", node_names(layer.origin)},
                       {"op", layer.op},
                       {"precision", name_of(layer.precision)},
                       {"output", layer.output.text()},
                       {"kernels", Json::list(layer.kernels)},
                       {"inputs", Json::list(layer.inputs)},
                       {"reads", Json::list(layer.reads)}});
}

void report_tunings(Report& report, const PlanData& plan) {
  std::vector<Json> tunings;
  for (const Tuning& tuning : plan.tunings) {
    const std::vector<FusedLayer> layers = fused_layers(plan, tuning);
    std::vector<Row> rows{{"op", "output", "kernels", "nodes"}};
    for (const FusedLayer& layer : layers) {
      rows.push_back({layer.op, layer.output.text(), join(layer.kernels, " | "), short_name(layer.origin)});
    }
    if (layers.size() != tuning.picks.size()) {
      rows = {{"made by another version of Kiln, so it is made again when the plan is loaded"}};
    }
    report.show(strf("{} layers for {} {}, {}:", tuning.picks.size(), tuning.kind, tuning.architecture,
                     tuning.device.empty() ? "chosen without timing" : "timed on " + tuning.device),
                rows, "llll");
    tunings.push_back(Json::object({{"kind", tuning.kind},
                                    {"architecture", tuning.architecture},
                                    {"timed_on", tuning.device},
                                    {"layers", Json::list(layers, fused_layer_json)}}));
  }
  report.add("tunings", Json::list(tunings), "");
}

/// Those that --shape gives; other open sizes are those that the plan was tuned for.
std::vector<Ints> shapes_to_describe(const runtime::Engine& engine, const PlanOptions& options,
                                     const std::map<std::string, Ints>& given) {
  const std::vector<Port>& inputs = engine.inputs();
  std::map<size_t, Ints> fixed;
  Bindings sizes;
  for (const auto& [name, shape] : given) {
    const size_t index = api::port_named(inputs, name, "input");
    const Ints& passed = fixed[index] =
        evaluate(passed_ports({{name, {DType::f32, to_shape(shape)}}}, options)[0].type.shape);
    for (size_t axis = 0; axis < std::min(passed.size(), inputs[index].type.shape.size()); ++axis) {
      if (const auto symbol = inputs[index].type.shape[axis].symbol_name()) sizes[*symbol] = passed[axis];
    }
  }
  sizes.merge(runtime::usual_dims(engine.dims()));
  std::vector<Ints> shapes;
  for (const Port& port : inputs)
    shapes.push_back(fixed.contains(shapes.size()) ? fixed.at(shapes.size()) : evaluate(port.type.shape, sizes));
  return shapes;
}

void report_kept(Report& report, const Graph& graph) {
  std::vector<Row> rows;
  std::vector<Json> list;
  for (const Node* node : all_nodes(graph)) {
    const Numerics& numerics = node->numerics;
    if (numerics.keep <= Numerics::Keep::operand || std::holds_alternative<Constant>(node->op)) continue;
    const std::string tensor = node->names.empty() ? "" : node->names.back();
    const std::string largest = numerics.measured() ? strf("up to {:.3g}", numerics.magnitude()) : "";
    rows.push_back({std::string(name_of(numerics.keep)), largest, tensor, short_name(node->origin)});
    list.push_back(
        Json::object({{"tensor", tensor}, {"nodes", node_names(node->origin)}, {"reason", name_of(numerics.keep)}}));
  }
  report.add("kept_in_fp32", Json::list(list), rows.empty() ? "" : "kept in FP32:", rows, "llll");
}

}  // namespace

void report_plan(Report& report, const PlanData& plan) {
  report_options(report, plan);
  report_kept(report, *plan.graph);
  const std::vector<Int8Choice> choices = int8_choices(*plan.graph, plan.options);
  report.add("int8", int8_json(choices), choices.empty() ? "" : "INT8:", int8_rows(choices), "rlll");
  const std::vector<Piece> pieces = pieces_of(plan);
  std::vector<Row> rows;
  for (const Piece& piece : pieces) rows.push_back({strf("{}.", rows.size() + 1), piece.text(is_for_gpu(plan))});
  report.add("pieces", pieces_json(pieces), pieces.size() > 1 ? "pieces:" : "", rows);
  report_tunings(report, plan);
}

void report_memory(Report& report, PlanData plan, const Options& options, const Log& log) {
  plan.options.effort = 0;  // In case the plan is for another device.
  plan.plugins = options.request.import.plugins;
  runtime::Context context(load_engine(plan, options.request.settings.device, "", log));
  const runtime::Engine& engine = context.engine();
  const std::vector<Ints> shapes = shapes_to_describe(engine, plan.options, options.request.import.shapes);
  for (size_t i = 0; i < shapes.size(); ++i) context.set_shape(i, shapes[i]);
  const runtime::MemoryUse use = context.memory();
  const bool is_known = !plan.graph->question && engine.loaded().schedule.is_plain();
  const size_t activations = use.arena - std::min(use.scratch, use.arena);
  Json::Members members{{"device", engine.device().id()},
                        {"shapes", Json::list(shapes, [](const Ints& shape) { return Json::list(shape); })},
                        {"weight_bytes", use.weights}};
  std::vector<Row> rows{{"weights", describe_bytes(use.weights)}};
  if (is_known) {
    members.insert(members.end(), {{"activation_bytes", activations},
                                   {"scratch_bytes", use.scratch},
                                   {"port_bytes", use.ports},
                                   {"slice", use.slice}});
    rows.insert(rows.end(), {{"activations", describe_bytes(activations)},
                             {"scratch", describe_bytes(use.scratch)},
                             {"inputs and outputs", describe_bytes(use.ports)}});
    if (use.slice > 0) rows.push_back({"samples at a time", strf("{}", use.slice)});
  } else {
    rows.push_back({"activations", "depend on data"});
  }
  const auto text = [](const Ints& shape) { return describe(to_shape(shape)); };
  report.add("memory", Json::object(members),
             strf("memory on {} for {}:", engine.device().id(), join(shapes, ", ", text)), rows, "lr");
}

Json pieces_json(const std::vector<Piece>& pieces) {
  return Json::list(pieces, [](const Piece& piece) {
    return Json::object({{"runner", piece.runner},
                         {"nodes", node_names(piece.origin)},
                         {"reasons", Json::list(piece.reasons)},
                         {"bytes_in", piece.bytes_in},
                         {"bytes_out", piece.bytes_out}});
  });
}

}  // namespace kiln::cli
