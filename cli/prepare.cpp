#include "prepare.h"

#include "compile/load.h"
#include "destinations.h"
#include "diagnose/first_nan.h"
#include "diagnose/pixels.h"
#include "feed.h"
#include "folder.h"
#include "runtime/dim_ranges.h"
#include "runtime/shapes.h"

namespace kiln::cli {
namespace {

/// From the model's order of axes to the caller's.
template <class Sizes>
Sizes as_passed(const Sizes& shape, const PlanOptions& options) {
  return options.channels_last_io && shape.size() == 4 ? Sizes{shape[0], shape[2], shape[3], shape[1]} : shape;
}

/// What the given inputs say of the open dimensions. What does not fit is left for `checked_values` to explain.
Bindings given_sizes(const Feed& feed, const std::vector<Port>& inputs, const PlanOptions& options) {
  Bindings sizes;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Port& port = inputs[index];
    const Ints shape =
        feed.contains(index) ? feed.at(index).shape(port, {.channels_last = options.channels_last_io}) : Ints();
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

/// The value of every input. All that a run would refuse is refused here, since a build or a load may take minutes.
std::vector<GivenInput> checked_values(const Graph& graph, const PlanOptions& chosen,
                                       const image::Settings& image_options, const Feed& feed, const std::string& name,
                                       const OutputCheck& check_outputs) {
  const std::vector<Port> inputs = passed_ports(api::inputs_of(graph), chosen);
  const auto preprocessing =
      api::at_place(name, [&] { return image::Preprocessing::from(image_options, chosen.channels_last_io); });
  const auto ranges = api::at_place(name, [&] { return runtime::dim_ranges(graph, chosen); });
  Bindings sizes = given_sizes(feed, inputs, chosen);
  sizes.merge(runtime::usual_dims(ranges));

  runtime::InputShapes shapes(inputs, ranges, graph);
  std::vector<GivenInput> usual(inputs.size(), {.file = name});
  const auto given = [&](size_t index) -> const GivenInput& {
    return feed.contains(index) ? feed.at(index) : usual[index];
  };
  for (size_t index = 0; index < inputs.size(); ++index) {
    usual[index].fixed_shape = evaluate(inputs[index].type.shape, sizes);
    const Ints shape = given(index).shape(inputs[index], preprocessing);
    api::at_place(given(index).file, [&] { shapes.set(index, shape); });
  }
  sizes = api::at_place(name, [&] { return shapes.solve(); });

  std::vector<Port> outputs = passed_ports(api::outputs_of(graph), chosen);
  for (Port& port : outputs) {
    for (Dim& size : port.type.shape) {
      size = api::at_place(name, [&] {
        return size.substitute([&](const Dim::Atom& symbol) {
          return sizes.contains(symbol.name) ? sizes.at(symbol.name) : Dim::symbol(symbol.name, symbol.bounds);
        });
      });
    }
  }
  if (check_outputs) check_outputs(outputs);

  std::vector<GivenInput> values;
  for (size_t index = 0; index < inputs.size(); ++index) {
    GivenInput& value = values.emplace_back(given(index));
    if (value.pictures.empty()) value.array = value.tensor(inputs[index]);
  }
  return values;
}

/// --shape also says what an open height and width are to be.
image::Preprocessing preprocessing_for(const GivenInput& given, const Port& port, const Metadata& metadata,
                                       const PlanOptions& options) {
  auto how = image::Preprocessing::from(metadata, options.channels_last_io);
  if (given.fixed_shape) {
    const image::ImageAxes axes = image::image_axes(port.type, how);
    how.width = given.fixed_shape->at(axes.width);
    how.height = given.fixed_shape->at(axes.height);
  }
  return how;
}

std::optional<PictureInput> picture_input(const std::vector<GivenInput>& values, const Metadata& metadata,
                                          const Options& options) {
  auto given = std::ranges::find_if(values, [](const GivenInput& each) { return !each.folder_files.empty(); });
  if (given == values.end())
    given = std::ranges::find_if(values, [](const GivenInput& each) { return !each.pictures.empty(); });
  if (!options.draw_folder.empty() && (given == values.end() || !metadata.contains("detector"))) {
    fail("{}: --draw takes a Darknet detector, and images for its input; leave it out", options.file);
  }
  if (given == values.end()) return std::nullopt;
  PictureInput input{.index = static_cast<size_t>(given - values.begin()),
                     .first_batch = given->pictures,
                     .files = given->folder_files};
  if (input.files.empty()) {
    for (const Picture& picture : given->pictures) input.files.push_back(picture.file);
  } else {
    input.folder = given->file;
  }
  if (!options.draw_folder.empty()) input.drawings = paths_in(options.draw_folder, input.files, input.folder);
  return input;
}

struct PlanAndInputs {
  PlanData plan;
  std::vector<GivenInput> values;
  DeviceRequest device;
  std::optional<PictureInput> pictures;
};

PlanAndInputs with_inputs(PlanData plan, const std::string& name, const Options& options, MissingInputs missing,
                          const OutputCheck& check_outputs) {
  plan.plugins = options.request.import.plugins;
  for (const auto& [key, value] : options.request.preprocessing) plan.metadata[key] = value;
  const std::vector<Port> inputs = passed_ports(api::inputs_of(*plan.graph), plan.options);
  Feed feed = checked_feed(options, inputs, missing);
  for (const auto& fixed : options.request.import.shapes) {
    const size_t index = api::at_place(name, [&] { return api::port_named(inputs, fixed.first, "input"); });
    feed.try_emplace(index, GivenInput{.file = name}).first->second.fixed_shape = as_passed(fixed.second, plan.options);
  }
  auto values = checked_values(*plan.graph, plan.options, plan.metadata, feed, name, check_outputs);
  auto pictures = picture_input(values, plan.metadata, options);
  return {std::move(plan), std::move(values), options.request.settings.device, std::move(pictures)};
}

PlanAndInputs build_for_feed(const ModelSource& source, const Options& options, MissingInputs missing,
                             const OutputCheck& check_outputs, const Log& log) {
  api::BuildRequest request = options.request;
  PlanOptions& chosen = request.settings.options;
  const std::unique_ptr<Graph> graph = import_model(source, request.import, log);
  const std::vector<Port> inputs = passed_ports(api::inputs_of(*graph), chosen);
  const Feed feed = checked_feed(options, inputs, missing);
  auto values = checked_values(*graph, chosen, request.preprocessing, feed, source.name, check_outputs);
  auto pictures = picture_input(values, model_metadata(source, request.import), options);
  Bindings sizes = given_sizes(feed, inputs, chosen);
  if (pictures && !pictures->folder.empty()) {  // The other images may have other sizes.
    const Type& type = inputs[pictures->index].type;
    const image::ImageAxes axes = image::image_axes(type, {.channels_last = chosen.channels_last_io});
    for (const int axis : {axes.height, axes.width}) {
      if (const auto name = type.shape[axis].symbol_name()) sizes.erase(*name);
    }
  }
  for (const auto& [name, size] : sizes) {  // Samples may have other sizes.
    chosen.dims.emplace(name,
                        request.settings.samples ? DimRange{1, size, any_size.greatest} : DimRange{size, size, size});
  }
  PlanData plan = api::build_network(*graph, source, request, log);
  DeviceRequest device = request.settings.device;
  if (device.device == "auto") device.device = plan.tunings.at(0).kind;  // The build has chosen, and said so.
  return {std::move(plan), std::move(values), device, std::move(pictures)};
}

Prepared loaded(PlanAndInputs opened, const Options& options, const Log& log) {
  return api::at_place(options.file, [&] {
    const PlanData& plan = opened.plan;
    const auto engine = load_engine(plan, opened.device, options.request.settings.timing_cache, log);
    Prepared ready{std::make_unique<runtime::Context>(engine), opened.pictures, plan.metadata.contains("detector"),
                   engine};
    if (options.request.find_nan) ready.context->observe(stop_at_first_nan);
    std::vector<image::Preprocessing> how(opened.values.size());
    for (size_t index = 0; index < how.size(); ++index) {
      const GivenInput& value = opened.values[index];
      if (!value.array) how[index] = preprocessing_for(value, engine->inputs()[index], plan.metadata, plan.options);
    }
    if (ready.pictures) ready.pictures->how = how[ready.pictures->index];
    ready.set_inputs = [values = std::move(opened.values), how](runtime::Context& context) {
      for (size_t index = 0; index < values.size(); ++index) {
        if (values[index].array) {
          api::set_tensor(context, index, *values[index].array);
        } else {
          context.set_images(index, pixels_of(values[index].pictures), how[index]);
        }
      }
    };
    ready.set_inputs(*ready.context);
    return ready;
  });
}

}  // namespace

Prepared prepare(const Options& options, MissingInputs missing, const Log& log, const OutputCheck& check_outputs) {
  const ModelSource source =
      open_source(options.file, options.save_file.empty() ? options.html_file : options.save_file);
  const bool is_plan = looks_like_plan(source.bytes.view());
  if (is_plan) refuse_build_flags(options);
  Prepared ready =
      loaded(is_plan ? with_inputs(read_plan(source.bytes, source.name), source.name, options, missing, check_outputs)
                     : build_for_feed(source, options, missing, check_outputs, log),
             options, log);
  ready.set_inputs = nullptr;  // A large batch would be held twice.
  return ready;
}

Prepared prepare(PlanData plan, const Options& options, const Log& log) {
  return loaded(with_inputs(std::move(plan), options.file, options, MissingInputs::random, {}), options, log);
}

GivenTensors given_tensors(const Graph& graph, const Metadata& metadata, const Options& options) {
  const PlanOptions& chosen = options.request.settings.options;
  const std::vector<Port> inputs = passed_ports(api::inputs_of(graph), chosen);
  const Feed feed = read_feed(options, inputs);
  const std::vector<GivenInput> values = checked_values(graph, chosen, metadata, feed, options.file, {});
  GivenTensors given{.sizes = given_sizes(feed, inputs, chosen)};
  for (size_t index = 0; index < inputs.size(); ++index) {
    const GivenInput& value = values[index];
    const Port& port = inputs[index];
    if (!feed.contains(index)) given.made_up.push_back(port.name);
    given.tensors[port.name] = value.array ? *value.array
                                           : diagnose::preprocessed(pixels_of(value.pictures), port.type,
                                                                    preprocessing_for(value, port, metadata, chosen));
  }
  return given;
}

std::vector<Port> passed_ports(std::vector<Port> ports, const PlanOptions& options) {
  for (Port& port : ports) {
    port.type.shape = as_passed(port.type.shape, options);
    if (options.half_io && port.type.dtype == DType::f32) port.type.dtype = DType::f16;
  }
  return ports;
}

void refuse_build_flags(const Options& options) {
  if (options.build_flags.empty()) return;
  fail("{}: is a plan, so it is too late for {}; give that to `kiln build` with the model", options.file,
       join(options.build_flags, " and "));
}

}  // namespace kiln::cli
