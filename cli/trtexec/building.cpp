#include "building.h"

#include <algorithm>
#include <array>

#include "../destinations.h"
#include "../prepare.h"
#include "../samples.h"
#include "compile/int8_choices.h"
#include "core/pattern.h"
#include "graph/port_types.h"

namespace kiln::cli::trtexec {
namespace {

Precision precision_of(const Flags& flags) {
  if (flags.int8 && !flags.options.calibration.empty()) return Precision::int8;
  if (flags.fp16) return Precision::fp16;
  if (flags.bf16) return Precision::bf16;
  return flags.tf32 ? Precision::tf32 : Precision::fp32;
}

/// Kiln can only raise a layer's precision. A pattern therefore also takes the layers that are named for a lower one.
void pin_layers(const Flags& flags, PlanOptions& options, const Log& log) {
  for (const auto& [name, type] : flags.layer_precisions) {
    if (type == "fp32") options.keep_fp32.push_back(name);
  }
  for (const auto& [name, type] : flags.layer_precisions) {
    const auto takes_it = [&name = name](const std::string& pattern) { return matches_pattern(pattern, name); };
    if (type == "fp32" || type == "int32" || type == "int64") continue;  // Integers always keep their type.
    if (type == name_of(options.precision) && std::ranges::none_of(options.keep_fp32, takes_it)) continue;
    const std::string message =
        strf("--layerPrecisions: \"{}\" cannot be {}; Kiln only keeps layers in fp32, and gives the rest {}", name,
             type, name_of(options.precision));
    if (flags.obeys_precisions) fail("{}", message);
    log.warning(message);
  }
}

/// A list that lacks an input takes its shape from the nearest that has it.
void set_sizes(const Flags& flags, const std::vector<Port>& inputs, api::BuildRequest& request) {
  ShapeList least = resolved_shapes(flags.least_shapes, inputs, "--minShapes");
  ShapeList usual = resolved_shapes(flags.usual_shapes, inputs, "--optShapes");
  ShapeList greatest = resolved_shapes(flags.greatest_shapes, inputs, "--maxShapes");
  for (const ShapeList& others : {resolved_shapes(flags.shapes, inputs, "--shapes"), greatest, least})
    usual.insert(others.begin(), others.end());
  least.insert(usual.begin(), usual.end());
  greatest.insert(usual.begin(), usual.end());

  for (const Port& port : inputs) {
    if (!usual.contains(port.name)) continue;
    if (least[port.name] == usual[port.name] && greatest[port.name] == usual[port.name]) {
      request.import.shapes[port.name] = usual[port.name];
      continue;
    }
    for (int axis = 0; axis < port.type.rank(); ++axis) {
      const DimRange range{least[port.name][axis], usual[port.name][axis], greatest[port.name][axis]};
      const std::string sizes = strf("axis {} of input \"{}\" {} is given {}, {} and {}", axis, port.name,
                                     port.type.text(), range.least, range.usual, range.greatest);
      if (range.least > range.usual || range.usual > range.greatest)
        fail("{}; --minShapes, --optShapes and --maxShapes must ascend", sizes);
      const Dim& size = port.type.shape[axis];
      if (const auto name = size.symbol_name()) {
        if (request.settings.options.dims.emplace(*name, range).first->second != range)
          fail("{}, but another axis named {} is given other sizes", sizes, *name);
        request.import.dims[std::string(*name)] = {range.least, range.greatest};
      } else if (size != range.least || size != range.greatest) {
        fail("{}, but the model fixes it; export the model with that axis open", sizes);
      }
    }
  }
}

/// One for each port.
std::vector<PortFormat> formats_for(const std::vector<PortFormat>& given, const std::vector<Port>& ports,
                                    std::string_view flag) {
  if (given.size() > 1 && given.size() != ports.size())
    fail("{}: give one format for all, or {}, not {}", flag, ports.size(), given.size());
  std::vector<PortFormat> formats;
  for (const Port& port : ports) {
    const DType own = port.type.dtype;
    PortFormat format = given.empty() ? PortFormat{own} : given[given.size() > 1 ? formats.size() : 0];
    const bool converts = is_floating(own) && is_floating(format.dtype);
    const bool narrows_indices = own == DType::i64 && format.dtype == DType::i32;
    if (format.dtype != own && !converts && !narrows_indices) {
      fail("{}: \"{}\" is {}, and cannot be passed as {}", flag, port.name, port.type.text(), name_of(format.dtype));
    }
    formats.push_back(format);
  }
  return formats;
}

bool wants_channels_last(const std::vector<Port>& ports, const std::vector<PortFormat>& formats) {
  std::array<bool, 2> wanted{};
  for (size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].type.rank() == 4) wanted.at(formats[i].channels_last) = true;
  }
  if (wanted[0] && wanted[1]) fail("--inputIOFormats, --outputIOFormats: give hwc for all with four axes, or for none");
  return wanted[1];
}

std::unique_ptr<Graph> with_formats(std::unique_ptr<Graph> graph, const Flags& flags, PlanOptions& options) {
  std::vector<Port> ports = api::inputs_of(*graph);
  std::vector<PortFormat> formats = formats_for(flags.input_formats, ports, "--inputIOFormats");
  const std::vector<Port> outputs = api::outputs_of(*graph);
  std::ranges::copy(formats_for(flags.output_formats, outputs, "--outputIOFormats"), std::back_inserter(formats));
  ports.insert(ports.end(), outputs.begin(), outputs.end());
  options.channels_last_io = wants_channels_last(ports, formats);
  std::vector<DType> types(formats.size());
  std::ranges::transform(formats, types.begin(), &PortFormat::dtype);
  for (const bool half : {false, true}) {
    const auto dtype = [](const Port& port) { return port.type.dtype; };
    if (!std::ranges::equal(passed_ports(ports, {.half_io = half}), types, {}, dtype)) continue;
    options.half_io = half;
    return graph;
  }
  return api::at_place("--inputIOFormats, --outputIOFormats", [&] { return with_port_types(std::move(graph), types); });
}

}  // namespace

ShapeList resolved_shapes(const ShapeList& given, const std::vector<Port>& inputs, std::string_view flag) {
  ShapeList shapes;
  api::at_place(flag, [&] {
    for (const auto& [name, shape] : given) {
      bool matched = false;
      for (const Port& port : inputs) {
        if (name.find('*') == std::string::npos || !matches_pattern(name, port.name)) continue;
        shapes.emplace(port.name, shape);
        matched = true;
      }
      if (!matched) shapes[inputs[api::port_named(inputs, name, "input")].name] = shape;
    }
    for (const Port& port : inputs) {
      if (shapes.contains(port.name) && std::ssize(shapes[port.name]) != port.type.rank())
        fail("input \"{}\" is {}, but is given {} axes", port.name, port.type.text(), shapes[port.name].size());
    }
  });
  return shapes;
}

PlanData plan_from(const Flags& flags, const Log& log) {
  const ModelSource source = open_source(flags.onnx, flags.options.plan_file);
  api::BuildRequest request = flags.options.request;
  PlanOptions& options = request.settings.options;
  options.precision = precision_of(flags);
  pin_layers(flags, options, log);
  if (!flags.shapes.empty() || !flags.least_shapes.empty() || !flags.usual_shapes.empty() ||
      !flags.greatest_shapes.empty()) {
    // Only the model can tell the names of its open axes.
    set_sizes(flags, api::inputs_of(*import_model(source, request.import, {})), request);
  }
  if (!flags.options.calibration.empty())
    request.settings.samples = read_samples(flags.options.calibration, request.import, log);
  std::unique_ptr<Graph> graph = with_formats(import_model(source, request.import, log), flags, options);
  PlanData plan = api::build_network(std::move(graph), source, request, log);
  if (flags.int8 && int8_choices(*plan.graph, plan.options).empty()) {
    log.warning("no layer runs in INT8: the model is not quantised, and Kiln makes up no ranges; add --calibrate=DIR");
  }
  return plan;
}

}  // namespace kiln::cli::trtexec
