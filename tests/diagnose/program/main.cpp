// planted_diff MODEL kernel|rewrite NODE: a diff with a fault planted in Kiln itself. It prints the cause, the node,
// the message, and the other nodes of the layer, a line each.
#include <cstdio>
#include <random>

#include "diagnose/planting.h"

int main(int argc, char** argv) try {
  using namespace kiln;
  if (argc != 4) fail("usage: planted_diff MODEL kernel|rewrite NODE");
  const ModelSource source = ModelSource::from_file(argv[1]);
  diagnose::DiffRequest request{.settings = {.options = {.effort = 0}, .device = {"cpu", 1}, .timing_cache = ""}};
  (std::string_view(argv[2]) == "kernel" ? kiln::testing::plant_wrong_kernel : kiln::testing::plant_wrong_rewrite)(
      argv[3], request.settings);

  const std::unique_ptr<Graph> graph = import_model(source, {}, {});
  Bindings sizes;
  for (const auto& symbol : graph->symbols()) sizes[symbol.first] = 1;
  std::minstd_rand random(1);
  for (const Value input : graph->inputs()) {
    Tensor values(DType::f32, evaluate(input.shape(), sizes));
    for (float& value : values.mutable_values<float>()) value = std::normal_distribution<float>()(random);
    for (float& value : values.mutable_values<float>()) value = is_floating(input.dtype()) ? value : value > 0 ? 1 : 0;
    request.inputs[input.as<Input>()->tensor] = values.converted(input.dtype());
  }

  const diagnose::Diff diff = diagnose::diff_model(source, request, {});
  if (const diagnose::Suspicion* bad = diff.first_bad()) {
    std::printf("%s\n%s\n%s\n", bad->cause.c_str(), bad->node.c_str(), bad->message.c_str());
    for (const auto& node : bad->fused) std::puts(node->name.c_str());
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
