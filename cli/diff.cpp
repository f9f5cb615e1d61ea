#include "diagnose/diff.h"

#include <algorithm>

#include "commands.h"
#include "console.h"
#include "core/files.h"
#include "core/paths.h"
#include "destinations.h"
#include "diagnose/pixels.h"
#include "diagnose/reduction.h"
#include "diff_report.h"
#include "numpy.h"
#include "page.h"
#include "prepare.h"

namespace kiln::cli {
namespace {

std::string inputs_file_for(const std::string& model) {
  return path_text(native_path(model).replace_extension(".npz"));
}

/// Arrays that NumPy has numbered stand for the outputs, in order.
diagnose::Tensors read_expected(const std::string& path, const Graph& graph) {
  diagnose::Tensors expected;
  const std::vector<Port> outputs = api::outputs_of(graph);
  const Blob bytes = map_file(path);
  const NamedTensors arrays = looks_like_npy(bytes.view())
                                  ? NamedTensors{{"arr_0", api::at_place(path, [&] { return read_npy(bytes); })}}
                                  : read_npz(path);
  if (arrays.empty()) fail("{}: it holds no arrays", path);
  for (const auto& [name, array] : arrays) {
    const size_t place = expected.size();
    const bool numbered = name == strf("arr_{}", place) && place < outputs.size();
    expected.emplace(numbered ? outputs[place].name
                     : name.ends_with(":0") && std::ranges::count(outputs, name, &Port::name) == 0
                         ? name.substr(0, name.size() - 2)
                         : name,
                     array);
  }
  return expected;
}

std::vector<diagnose::Suspicion> examine_image(const Options& options, const Metadata& metadata, const Graph& graph,
                                               const GivenTensors& given) {
  const std::vector<Port> inputs = api::inputs_of(graph);
  const auto port = std::ranges::find_if(inputs, [&](const Port& each) {
    return image::holds_images(given.tensors.at(each.name).type()) && std::ranges::count(given.made_up, each.name) == 0;
  });
  if (port == inputs.end()) {
    fail("--image goes with the tensor that your code made of it; give that with --inputs or --input");
  }
  const Picture picture = read_picture(options.image_file);
  auto found = diagnose::examine_pixels(picture.pixels(), given.tensors.at(port->name), metadata,
                                        options.request.settings.options.channels_last_io);
  for (diagnose::Suspicion& each : found) each.at({port->name, "Input"}).tensor = port->name;
  return found;
}

/// Returns whether it has written anything.
bool write_reduced(const Options& options, const ModelSource& source, const diagnose::DiffRequest& request,
                   const diagnose::Diff& diff, const Log& log) {
  const diagnose::Suspicion* fault = diff.first_bad();
  const bool lies_in_model =
      fault != nullptr && !fault->cause.starts_with("image") && !fault->cause.starts_with("expected");
  const auto reduced = lies_in_model ? diagnose::reduce_model(source, request, *fault, log) : std::nullopt;
  if (!reduced) {
    log.warning(strf("{} is not written, since {}", options.reduce_file,
                     lies_in_model ? "no part of the model shows the fault by itself"
                                   : "there is no fault in the model or the engine"));
    return false;
  }
  write_npz(inputs_file_for(options.reduce_file), {reduced->inputs.begin(), reduced->inputs.end()});
  write_whole_file(options.reduce_file, reduced->model);
  log.info(strf("{} has {} node{}, and shows the fault on {}", options.reduce_file, reduced->nodes,
                reduced->nodes == 1 ? "" : "s", inputs_file_for(options.reduce_file)));
  return true;
}

}  // namespace

void diff_command(const Options& options, const Log& log) {
  const ModelSource source =
      open_source(options.file, options.reduce_file.empty() ? options.html_file : options.reduce_file);
  if (looks_like_plan(source.bytes.view())) {
    fail(
        "{}: is a plan, which no longer holds the model as it was written; give the model, with the options of the "
        "build",
        options.file);
  }
  const std::unique_ptr<Graph> graph = import_model(source, options.request.import, {.on_progress = log.on_progress});
  if (!options.reduce_file.empty()) {
    if (format_name(source) != "ONNX")
      fail("{}: --reduce takes an ONNX model; cut this one with --output", options.file);
    if (inputs_file_for(options.reduce_file) == options.reduce_file) fail("--reduce names a model, not an .npz");
    check_destination(options.reduce_file, options);
    check_destination(inputs_file_for(options.reduce_file), options);
  }
  Metadata metadata = options.request.preprocessing;
  metadata.merge(model_metadata(source, options.request.import));
  const GivenTensors given = given_tensors(*graph, metadata, options);
  diagnose::DiffRequest request{options.request.import, api::settings_for(options.request, metadata), given.tensors};
  for (const auto& [name, size] : given.sizes) {
    if (!request.settings.samples) request.settings.options.dims.emplace(name, DimRange{size, size, size});
  }
  if (!options.expect_file.empty()) {
    if (!given.made_up.empty()) fail("--expect needs the inputs too, but \"{}\" is not given", given.made_up[0]);
    request.expected = read_expected(options.expect_file, *graph);
  }
  const auto of_image =
      options.image_file.empty() ? std::vector<diagnose::Suspicion>() : examine_image(options, metadata, *graph, given);

  diagnose::Diff diff = api::at_place(source.name, [&] { return diagnose::diff_model(source, request, log); });
  diff.findings.insert(diff.findings.begin(), of_image.begin(), of_image.end());
  const bool reduced = !options.reduce_file.empty() && write_reduced(options, source, request, diff, log);
  const Json report = diff_json(diff, options, given.made_up, reduced);
  write_page(options, "diff", report);
  options.json ? print_line(report.text()) : print_diff(diff, options, given.made_up);
  if (diff.first_bad() != nullptr) throw ProblemFound();
}

}  // namespace kiln::cli
