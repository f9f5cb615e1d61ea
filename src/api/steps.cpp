#include "api/steps.h"

#include <algorithm>
#include <new>
#include <system_error>
#include <utility>

#include "compile/pieces.h"
#include "compile/samples.h"
#include "compile/specialise.h"
#include "core/files.h"
#include "runtime/variants.h"

namespace kiln::api {

BuildSettings settings_for(const BuildRequest& request, const Metadata& metadata) {
  BuildSettings settings = request.settings;
  if (!settings.samples) return settings;
  Samples samples = *settings.samples;
  samples.preprocessing = image::Preprocessing::from(metadata, settings.options.channels_last_io);
  settings.samples = std::make_shared<const Samples>(std::move(samples));
  return settings;
}

PlanData build_network(GivenGraph graph, const ModelSource& source, const BuildRequest& request, const Log& log) {
  Metadata metadata = request.preprocessing;
  metadata.merge(model_metadata(source, request.import));
  PlanData plan = at_place(source.name, [&] {
    const auto model = graph->question ? keep_model(*graph, source, request.import, log) : nullptr;
    PlanData built = build_plan(std::move(graph), settings_for(request, metadata), log);
    built.model = model;
    return built;
  });
  plan.metadata = std::move(metadata);
  report_pieces(plan, request.import.fallback, source.name, log);
  return plan;
}

size_t save_plan(const PlanData& plan, const std::string& path) {
  FileWriter file(path);
  size_t size = 0;
  write_plan(plan, [&](std::string_view piece) {
    file.write(piece);
    size += piece.size();
  });
  file.commit();
  return size;
}

std::vector<Port> inputs_of(const Graph& graph) {
  std::vector<Port> ports;
  for (const Value input : graph.inputs()) ports.push_back({input.as<Input>()->tensor, input.type()});
  return ports;
}

std::vector<Port> outputs_of(const Graph& graph) {
  if (graph.question) return runtime::open_outputs(*graph.question);
  std::vector<Port> ports;
  ports.reserve(graph.outputs.size());
  for (const Output& output : graph.outputs) ports.push_back({output.name, output.value.type()});
  return ports;
}

std::string type_text(const Port& port) {
  return port.open_rank ? strf("{}[...]", name_of(port.type.dtype)) : port.type.text();
}

size_t port_named(const std::vector<Port>& ports, std::string_view name, std::string_view role) {
  // TensorFlow's tensors are named without their ":0", which people still write.
  for (const std::string_view spelling : {name, name.ends_with(":0") ? name.substr(0, name.size() - 2) : name}) {
    for (size_t index = 0; index < ports.size(); ++index) {
      if (ports[index].name == spelling) return index;
    }
  }
  if (ports.empty()) fail("there is no {} \"{}\": the network has none", role, name);
  fail("there is no {} \"{}\"; the network has {}", role, name,
       join(ports, ", ", [](const Port& port) { return strf("\"{}\" {}", port.name, type_text(port)); }));
}

int64_t least_batch(const Port& input) {
  return input.type.rank() == 4 ? std::max<int64_t>(input.type.shape[0].bounds().least, 1) : 1;
}

void set_tensor(runtime::Context& context, size_t input, const Tensor& value) {
  context.set_shape(input, value.shape());
  context.set_input(input, value.dtype(), value.bytes().data.get(), value.bytes().size);
}

Failure current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (const std::bad_alloc&) {
    return {Fault::machine, "out of memory on the host; use a smaller batch or free some memory"};
  } catch (const std::system_error& error) {
    return {Fault::machine,
            strf("the system refused a request: {}; free some memory or use fewer threads", error.what())};
  } catch (const std::exception& error) {
    return {Fault::internal, strf("internal error: {}; please report it", error.what())};
  } catch (...) {
    return {Fault::internal, "internal error: an unknown exception; please report it"};
  }
}

}  // namespace kiln::api
