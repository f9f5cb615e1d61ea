// The steps that the C ABI and the command have in common.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "api/options.h"
#include "runtime/engine.h"

namespace kiln::api {

/// The request's own, with images among the samples preprocessed as the metadata says.
BuildSettings settings_for(const BuildRequest& request, const Metadata& metadata);

/// Builds a network that was imported from `source` as the request says. Failures start with its name.
PlanData build_network(GivenGraph graph, const ModelSource& source, const BuildRequest& request, const Log& log);

/// Returns the size of the file. One that exists stays as it was unless the new one is complete.
size_t save_plan(const PlanData& plan, const std::string& path);

/// The inputs and outputs of a graph, in the model's types and order of axes.
std::vector<Port> inputs_of(const Graph& graph);
std::vector<Port> outputs_of(const Graph& graph);

/// "f32[batch, 10]", or "f32[...]" if its rank is open.
std::string type_text(const Port& port);

/// Fails with the names that there are. `role` is "input" or "output".
size_t port_named(const std::vector<Port>& ports, std::string_view name, std::string_view role);

/// The fewest images that an input takes at once.
int64_t least_batch(const Port& input);

/// Sets the shape as well as the elements.
void set_tensor(runtime::Context& context, size_t input, const Tensor& value);

/// The exception being handled, whatever its type, as a Failure.
Failure current_failure();

/// Runs `work`, and says any failure of it of `place`.
template <class Work>
auto at_place(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (...) {
    const Failure failure = current_failure();
    if (failure.fault() == Fault::cancelled || std::string_view(failure.what()).starts_with(strf("{}: ", place))) throw;
    throw failure.within(place);
  }
}

}  // namespace kiln::api
