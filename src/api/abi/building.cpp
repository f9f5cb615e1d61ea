// From a model to a plan.
#include <functional>

#include "api/abi/boundary.h"
#include "compile/samples.h"
#include "core/files.h"

using namespace kiln;
using namespace kiln::api;

namespace {

kiln_network* imported(ModelSource source, const char* const* options, const kiln_logger* logger) {
  BuildRequest request;
  read_options(options, "loading a network", {Option::Kind::model}, request);
  auto network = std::make_unique<kiln_network>();
  if (looks_like_plan(source.bytes.view())) fail("{}: is a plan, not a model; load it as a plan", source.name);
  network->graph = import_model(source, request.import, log_to(logger));
  network->source = std::move(source);
  network->options = request.import;
  for (const Port& port : inputs_of(*network->graph)) network->ports.add(KILN_INPUT, port);
  for (const Port& port : outputs_of(*network->graph)) network->ports.add(KILN_OUTPUT, port);
  return network.release();
}

void check_layered(const Graph& graph, const ImportOptions& options) {
  if (graph.outputs.empty()) fail("the network has no output; add one");
  if (!options.shapes.empty() || !options.outputs.empty() || !options.constants.empty()) {
    fail("a network made of layers takes no shape, output or set option; give its inputs the sizes wanted");
  }
  if (options.narrow_indices) fail("a network made of layers takes no index-type; give its inputs the types wanted");
  if (!options.weights.empty() || options.selection) {
    fail("a network made of layers takes no option for weights, thresholding or NMS; leave it out");
  }
  const std::map<std::string, Interval> symbols = graph.symbols();
  for (const auto& [name, bounds] : options.dims) {
    if (!symbols.contains(name)) fail("no input has a dimension \"{}\"; name an open axis of an input", name);
    if (bounds.least < 1) fail("dimension \"{}\" of a network made of layers must be at least 1", name);
  }
}

bool feed_sample(const kiln_samples& samples, size_t sample, runtime::Context& context,
                 const image::Preprocessing& how) {
  const std::vector<Port>& inputs = context.engine().inputs();
  for (size_t input = 0; input < inputs.size(); ++input) {
    kiln_tensor tensor{.size = sizeof tensor, .rank = -1};
    kiln_image picture{.size = sizeof picture};
    if (samples.read(samples.user, sample, inputs[input].name.c_str(), &tensor, &picture) == 0) {
      throw Failure(Fault::cancelled, "cancelled");
    }
    if (tensor.rank < 0 && picture.pixels == nullptr) return false;
    at_place(strf("sample {}", sample), [&] {
      if (picture.pixels == nullptr) return set_tensor(context, input, given_tensor(tensor));
      std::vector<image::Pixels> batch;
      read_images(&picture, 1, batch);
      batch.resize(least_batch(inputs[input]), batch[0]);
      context.set_images(input, batch, how);
    });
  }
  return true;
}

PlanData built(const kiln_network& network, const kiln_samples* samples, const char* const* options, const Log& log) {
  using enum Option::Kind;
  BuildRequest request{.import = network.options};
  read_options(options, "building", {model, build, device, Option::Kind::image}, request);
  if (samples != nullptr) {
    if (given_struct(samples, "samples").read == nullptr) fail("the samples have no `read`");
    request.settings.samples =
        std::make_shared<const Samples>(Samples{samples->count, std::bind_front(feed_sample, *samples)});
  }
  const ImportOptions& asked = request.import;
  const ImportOptions& used = network.options;
  std::unique_ptr<Graph> again;
  if (network.layered) {
    check_layered(*network.graph, asked);
  } else if (asked.shapes != used.shapes || asked.outputs != used.outputs || asked.constants != used.constants ||
             asked.weights != used.weights || asked.plugins != used.plugins || asked.fallback != used.fallback ||
             asked.narrow_indices != used.narrow_indices || asked.selection || !asked.dims.empty()) {
    again = import_model(network.source, asked, log);
  }
  return build_network(again ? *again : *network.graph, network.source, request, log);
}

}  // namespace

kiln_status kiln_network_load(const char* path, const char* const* options, const kiln_logger* logger,
                              kiln_network** network) {
  return guarded([&] {
    kiln_network*& result = given(network, "network");
    result = imported(ModelSource::from_file(given_text(path, "path")), options, logger);
  });
}

kiln_status kiln_network_from_bytes(const void* data, size_t bytes, const char* const* options,
                                    const kiln_logger* logger, kiln_network** network) {
  return guarded([&] {
    kiln_network*& result = given(network, "network");
    result = imported(given_model(data, bytes), options, logger);
  });
}

kiln_status kiln_network_create(kiln_network** network) {
  return guarded([&] {
    kiln_network*& result = given(network, "network");
    result = new kiln_network{.source = {.name = "network"}, .graph = std::make_unique<Graph>(), .layered = true};
  });
}

void kiln_network_destroy(kiln_network* network) { delete network; }

size_t kiln_network_port_count(const kiln_network* network, kiln_side side) {
  return network != nullptr ? network->ports.count(side) : 0;
}

kiln_status kiln_network_port(const kiln_network* network, kiln_side side, size_t index, kiln_port* port) {
  return guarded([&] { given(network, "network").ports.describe(side, index, port); });
}

kiln_status kiln_build(const kiln_network* network, const char* const* options, const kiln_logger* logger,
                       kiln_plan** plan) {
  return kiln_build_calibrated(network, nullptr, options, logger, plan);
}

kiln_status kiln_build_calibrated(const kiln_network* network, const kiln_samples* samples, const char* const* options,
                                  const kiln_logger* logger, kiln_plan** plan) {
  return guarded([&] {
    kiln_plan*& result = given(plan, "plan");
    result = new kiln_plan{built(given(network, "network"), samples, options, log_to(logger)), network->source.name};
  });
}

kiln_status kiln_plan_load(const char* path, kiln_plan** plan) {
  return guarded([&] {
    kiln_plan*& result = given(plan, "plan");
    const std::string name = given_text(path, "path");
    result = new kiln_plan{read_plan(map_file(name), name), name};
  });
}

kiln_status kiln_plan_from_bytes(const void* data, size_t bytes, kiln_plan** plan) {
  return guarded([&] {
    kiln_plan*& result = given(plan, "plan");
    const std::string name = "plan in memory";
    result = new kiln_plan{read_plan(Blob::copy_of(given_bytes(data, bytes)), name), name};
  });
}

kiln_status kiln_plan_save(const kiln_plan* plan, const char* path) {
  return guarded([&] { save_plan(given(plan, "plan").data, given_text(path, "path")); });
}

kiln_status kiln_plan_to_bytes(const kiln_plan* plan, void* buffer, size_t capacity, size_t* bytes) {
  return guarded([&] {
    size_t size = 0;
    write_plan(given(plan, "plan").data, [&](std::string_view piece) {
      if (buffer != nullptr && size + piece.size() <= capacity)
        piece.copy(static_cast<char*>(buffer) + size, piece.size());
      size += piece.size();
    });
    if (buffer != nullptr && size > capacity) fail("the plan takes {} bytes, but the buffer has {}", size, capacity);
    given(bytes, "bytes") = size;
  });
}

void kiln_plan_destroy(kiln_plan* plan) { delete plan; }
