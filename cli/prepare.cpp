#include "prepare.h"

#include <sys/stat.h>

#include "compile/load.h"
#include "core/files.h"
#include "feed.h"

namespace kiln::cli {
namespace {

/// From the model's order of axes to the caller's.
template <class Sizes>
Sizes as_passed(const Sizes& shape, const PlanOptions& options) {
  return options.channels_last_io && shape.size() == 4 ? Sizes{shape[0], shape[2], shape[3], shape[1]} : shape;
}

std::vector<Port> passed_inputs(const Graph& graph, const PlanOptions& options) {
  std::vector<Port> inputs = api::inputs_of(graph);
  for (Port& port : inputs) {
    port.type.shape = as_passed(port.type.shape, options);
    if (options.half_io && port.type.dtype == DType::f32) port.type.dtype = DType::f16;
  }
  return inputs;
}

/// What the given inputs say of the open dimensions. A shape that does not fit is left for the context to explain.
Bindings given_sizes(const Feed& feed, const std::vector<Port>& inputs, const PlanOptions& options) {
  Bindings sizes;
  for (const auto& [index, given] : feed) {
    const Shape& wanted = inputs[index].type.shape;
    const Ints shape = given.shape(inputs[index], options.channels_last_io);
    for (size_t axis = 0; shape.size() == wanted.size() && axis < shape.size(); ++axis) {
      const auto name = wanted[axis].symbol_name();
      if (name && shape[axis] > 0) sizes.emplace(*name, shape[axis]);
    }
  }
  return sizes;
}

Feed checked_feed(const Options& options, const std::vector<Port>& inputs, MissingInputs missing) {
  Feed feed = read_feed(options, inputs);
  for (size_t index = 0; missing == MissingInputs::refused && index < inputs.size(); ++index) {
    if (feed.contains(index)) continue;
    fail("{0}: input \"{1}\" {2} has no value; give it with --input {1}=FILE or in --inputs FILE.npz", options.file,
         inputs[index].name, inputs[index].type.text());
  }
  return feed;
}

struct PlanAndFeed {
  PlanData plan;
  Feed feed;
};

PlanAndFeed open_plan_file(const ModelSource& source, const Options& options, MissingInputs missing) {
  refuse_build_flags(options);
  PlanData plan = read_plan(source.bytes, source.name);
  for (const auto& [key, value] : options.request.preprocessing) plan.metadata[key] = value;
  Feed feed = checked_feed(options, passed_inputs(*plan.graph, plan.options), missing);
  return {std::move(plan), std::move(feed)};
}

PlanAndFeed build_for_feed(const ModelSource& source, const Options& options, MissingInputs missing, const Log& log) {
  api::BuildRequest request = options.request;
  PlanOptions& chosen = request.settings.options;
  const std::unique_ptr<Graph> graph = import_model(source, request.import, log);
  const std::vector<Port> inputs = passed_inputs(*graph, chosen);
  Feed feed = checked_feed(options, inputs, missing);
  for (const auto& [name, size] : given_sizes(feed, inputs, chosen))
    chosen.dims.emplace(name, DimRange{size, size, size});
  return {api::build_network(*graph, source.name, request, log), std::move(feed)};
}

}  // namespace

std::unique_ptr<runtime::Context> prepare_context(const Options& options, MissingInputs missing, const Log& log) {
  const ModelSource source = ModelSource::from_file(options.file);
  const PlanAndFeed opened = looks_like_plan(source.bytes.view()) ? open_plan_file(source, options, missing)
                                                                  : build_for_feed(source, options, missing, log);
  const PlanData& plan = opened.plan;
  const auto preprocessing = image::Preprocessing::from(plan.metadata);
  const BuildSettings& settings = options.request.settings;
  auto context = api::at_place(options.file, [&] {
    return std::make_unique<runtime::Context>(load_engine(plan, settings.device, settings.timing_cache, log));
  });

  std::vector<Port> inputs = context->engine().inputs();
  for (const auto& fixed : options.request.import.shapes) {
    if (options.request.import.constants.contains(fixed.first)) continue;
    const size_t index = api::at_place(options.file, [&] { return api::port_named(inputs, fixed.first, "input"); });
    inputs[index].type.shape = to_shape(as_passed(fixed.second, plan.options));
  }
  Bindings sizes = given_sizes(opened.feed, context->engine().inputs(), plan.options);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Shape& open = context->engine().inputs()[index].type.shape;
    const Shape& fixed = inputs[index].type.shape;
    for (size_t axis = 0; axis < open.size() && axis < fixed.size(); ++axis) {
      const auto name = open[axis].symbol_name();
      if (name && fixed[axis].is_constant()) sizes.emplace(*name, fixed[axis].value());
    }
  }
  for (const auto& [name, range] : context->engine().dims()) sizes.emplace(name, range.usual);

  for (size_t index = 0; index < inputs.size(); ++index) {
    const Port& port = inputs[index];
    const auto given = opened.feed.find(index);
    const bool random = given == opened.feed.end();
    const Tensor value = random ? random_tensor(port.type.dtype, evaluate(port.type.shape, sizes))
                                : given->second.tensor(port, plan.options.channels_last_io, preprocessing);
    api::at_place(random ? options.file : given->second.file, [&] { api::set_tensor(*context, index, value); });
  }
  return context;
}

void refuse_build_flags(const Options& options) {
  if (options.build_flags.empty()) return;
  fail("{}: is a plan, so it is too late for {}; give that to `kiln build` with the model", options.file,
       join(options.build_flags, " and "));
}

void check_destination(const std::string& path, const Options& options) {
  struct stat destination{}, source{};
  if (stat(path.c_str(), &destination) == 0) {
    if (stat(options.file.c_str(), &source) == 0 && source.st_dev == destination.st_dev &&
        source.st_ino == destination.st_ino) {
      fail("{}: is the file being read; write to another name", path);
    }
    if (S_ISFIFO(destination.st_mode)) return;  // Its reader would take a trial for the whole.
  }
  const FileWriter trial(path);
}

}  // namespace kiln::cli
