#include "runtime/profiler.h"

#include <algorithm>
#include <utility>

#include "optimize/lower.h"
#include "runtime/arguments.h"

namespace kiln::runtime {
namespace {

/// Runs the steps in order, and times each.
std::vector<LayerProfile> profile_steps(const Layout& layout, const std::vector<Arguments>& arguments, Device& device,
                                        Queue& queue) {
  // On a GPU one launch is lost in the cost of starting and timing it, so we take what further launches add.
  const int further = device.is_host() ? 0 : 8;
  constexpr int passes = 7;
  struct Timed {
    std::unique_ptr<Program> once, repeated;
    std::vector<double> samples;
  };
  std::vector<Timed> timed(arguments.size());
  for (size_t i = 0; i < timed.size(); ++i) {
    const Kernel& kernel = *layout.steps()[i].kernel->kernel;
    timed[i].once = record_repeats(queue, kernel, arguments[i], 1);
    if (further > 0) timed[i].repeated = record_repeats(queue, kernel, arguments[i], 1 + further);
  }
  // Each pass is a whole run, so that every layer sees its real inputs.
  const auto seconds = [&](Program& program) { return queue.seconds_for([&] { queue.run(program); }); };
  for (int pass = 0; pass < passes; ++pass) {
    for (Timed& each : timed) {
      const double once = seconds(*each.once);
      const double all = further > 0 ? seconds(*each.repeated) : once;
      each.samples.push_back(all > once ? (all - once) / further : all / (1 + further));
    }
  }

  std::vector<LayerProfile> layers;
  for (size_t i = 0; i < timed.size(); ++i) {
    const auto& [group, loaded] = layout.steps()[i];
    std::ranges::sort(timed[i].samples);
    const std::vector<Group> links = group->links();
    const auto title = [](const Group& link) {
      if (!std::holds_alternative<Identity>(link.op)) return std::string(name_of(link.op));
      return std::string(is_copy(link) ? "Copy" : "Map");
    };
    LayerProfile layer{group->origin,
                       join(links, "+", title),
                       loaded->pick.kernel,
                       {group->output.dtype, to_shape(arguments[i].output.shape)},
                       timed[i].samples[passes / 2],
                       group->flops(layout.sizes()),
                       group->bytes(layout.sizes())};
    // The last factor tells how a product is computed: a thin convolution may read FP32 and still multiply in FP16.
    Precision precision = group->precision;
    const auto multiplies_halves = [&](const Group& link) {
      return link.flops(layout.sizes()) > 0 && size_of(link.operands[1].dtype) == 2;
    };
    if (std::ranges::any_of(links, &Group::multiplies_bytes)) {
      precision = Precision::int8;
    } else if (std::ranges::any_of(links, multiplies_halves)) {
      precision = Precision::fp16;
    } else if (stored_as(precision) != DType::f32) {
      precision = Precision::tf32;
    }
    const Peak peak = device.peak(precision);
    layer.floor_seconds = std::max(peak.flops_per_second > 0 ? layer.flops / peak.flops_per_second : 0,
                                   peak.bytes_per_second > 0 ? layer.bytes / peak.bytes_per_second : 0);
    layers.push_back(std::move(layer));
  }
  return layers;
}

}  // namespace

void Profiler::add(const std::shared_ptr<const Layout>& layout, const std::vector<Arguments>& arguments, Device& device,
                   Queue& queue) {
  const auto [timed, fresh] = timed_.try_emplace(layout);
  if (fresh) timed->second = profile_steps(*layout, arguments, device, queue);
  for (size_t step = 0; step < timed->second.size(); ++step) add(layout->steps()[step].group, timed->second[step]);
}

void Profiler::add(const void* place, const LayerProfile& more) {
  const auto [known, first] = places_.try_emplace(place, layers_.size());
  if (first) return layers_.push_back(more);
  for (const auto figure :
       {&LayerProfile::seconds, &LayerProfile::flops, &LayerProfile::bytes, &LayerProfile::floor_seconds}) {
    layers_[known->second].*figure += more.*figure;
  }
}

}  // namespace kiln::runtime
