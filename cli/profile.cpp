#include "profile.h"

#include "console.h"
#include "names.h"

namespace kiln::cli {
namespace {

using runtime::LayerProfile;

double share_of(double part, double whole) { return whole > 0 ? part / whole : 0; }

}  // namespace

Json layer_json(const LayerProfile& layer) {
  return Json::object({{"nodes", node_names(layer.origin)},
                       {"op", layer.op},
                       {"kernel", layer.kernel},
                       {"output", layer.output.text()},
                       {"ms", 1e3 * layer.seconds},
                       {"floor_ms", 1e3 * layer.floor_seconds},
                       {"share_of_limit", share_of(layer.floor_seconds, layer.seconds)},
                       {"flops", layer.flops},
                       {"bytes", layer.bytes}});
}

void print_profile(const std::vector<LayerProfile>& layers) {
  double total = 0, floor = 0;
  for (const LayerProfile& layer : layers) {
    total += layer.seconds;
    floor += layer.floor_seconds;
  }
  const auto figures = [&](double seconds, double floor_seconds) {
    return Row{strf("{:.4f}", 1e3 * seconds), strf("{:.1f}%", 100 * share_of(seconds, total)),
               strf("{:.4f}", 1e3 * floor_seconds), strf("{:.0f}%", 100 * share_of(floor_seconds, seconds))};
  };
  std::vector<Row> rows{{"ms", "of run", "floor ms", "of limit", "op", "output", "kernel", "nodes"}};
  for (const LayerProfile& layer : layers) {
    Row& row = rows.emplace_back(figures(layer.seconds, layer.floor_seconds));
    row.insert(row.end(), {layer.op, layer.output.text(), layer.kernel, short_name(layer.origin)});
  }
  rows.emplace_back(figures(total, floor)).emplace_back("total");
  print_line("");
  print_table(rows, "rrrrllll");
}

}  // namespace kiln::cli
