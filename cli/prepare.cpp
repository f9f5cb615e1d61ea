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

/// What the given inputs say of the open dimensions. What does not fit is left for the context to explain.
Bindings given_sizes(const Feed& feed, const std::vector<Port>& inputs, const PlanOptions& options) {
  Bindings sizes;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Port& port = inputs[index];
    const Ints shape = feed.contains(index) ? feed.at(index).shape(port, options.channels_last_io) : Ints();
    for (size_t axis = 0; shape.size() == port.type.shape.size() && axis < shape.size(); ++axis) {
      const auto name = port.type.shape[axis].symbol_name();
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
  DeviceRequest device;
};

PlanAndFeed open_plan_file(const ModelSource& source, const Options& options, MissingInputs missing) {
  refuse_build_flags(options);
  PlanData plan = read_plan(source.bytes, source.name);
  for (const auto& [key, value] : options.request.preprocessing) plan.metadata[key] = value;
  const std::vector<Port> inputs = passed_inputs(*plan.graph, plan.options);
  Feed feed = checked_feed(options, inputs, missing);
  for (const auto& fixed : options.request.import.shapes) {
    const size_t index = api::at_place(source.name, [&] { return api::port_named(inputs, fixed.first, "input"); });
    feed.try_emplace(index, GivenInput{.file = source.name}).first->second.fixed_shape =
        as_passed(fixed.second, plan.options);
  }
  return {std::move(plan), std::move(feed), options.request.settings.device};
}

PlanAndFeed build_for_feed(const ModelSource& source, const Options& options, MissingInputs missing, const Log& log) {
  api::BuildRequest request = options.request;
  PlanOptions& chosen = request.settings.options;
  const std::unique_ptr<Graph> graph = import_model(source, request.import, log);
  const std::vector<Port> inputs = passed_inputs(*graph, chosen);
  Feed feed = checked_feed(options, inputs, missing);
  for (const auto& [name, size] : given_sizes(feed, inputs, chosen)) {
    chosen.dims.emplace(name, DimRange{size, size, size});
  }
  PlanData plan = api::build_network(*graph, source.name, request, log);
  DeviceRequest device = request.settings.device;
  if (device.device == "auto") device.device = plan.tunings.at(0).kind;  // The build has chosen, and said so.
  return {std::move(plan), std::move(feed), device};
}

void set_inputs(runtime::Context& context, const PlanAndFeed& opened, const std::string& name) {
  const PlanOptions& options = opened.plan.options;
  const auto preprocessing = image::Preprocessing::from(opened.plan.metadata);
  const std::vector<Port>& inputs = context.engine().inputs();
  Bindings sizes = given_sizes(opened.feed, inputs, options);
  for (const auto& [dim, range] : context.engine().dims()) sizes.emplace(dim, range.usual);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Port& port = inputs[index];
    const GivenInput usual{.file = name, .fixed_shape = evaluate(port.type.shape, sizes)};
    const GivenInput& given = opened.feed.contains(index) ? opened.feed.at(index) : usual;
    const Tensor value = given.tensor(port, options.channels_last_io, preprocessing);
    api::at_place(given.file, [&] { api::set_tensor(context, index, value); });
  }
}

}  // namespace

std::unique_ptr<runtime::Context> prepare_context(const Options& options, MissingInputs missing, const Log& log) {
  const ModelSource source = ModelSource::from_file(options.file);
  const PlanAndFeed opened = looks_like_plan(source.bytes.view()) ? open_plan_file(source, options, missing)
                                                                  : build_for_feed(source, options, missing, log);
  auto context = api::at_place(options.file, [&] {
    return std::make_unique<runtime::Context>(
        load_engine(opened.plan, opened.device, options.request.settings.timing_cache, log));
  });
  set_inputs(*context, opened, options.file);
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
