#include "runtime/cache_hints.h"

#include <algorithm>
#include <iterator>
#include <map>

namespace kiln::runtime {
namespace {

/// What is fetched survives this much traffic.
constexpr double cached_bytes = 30e6;
/// Two small kernels take about as long as the weights of a third need to arrive.
constexpr size_t most_steps_ahead = 2;
/// A smaller tensor is still in the cache as a whole.
constexpr double fewest_reversed_bytes = 12e6;

/// Weights are read once in a run, so they come from memory unless an earlier kernel has asked for them.
void fetch_ahead(const Layout& layout, std::vector<Arguments>& arguments) {
  std::vector<double> traffic;
  for (const Layout::Step& step : layout.steps()) {
    const size_t now = traffic.size();
    double bytes = 0;
    for (const Region& region : step.kernel->constants) bytes += static_cast<double>(region.bytes);
    size_t fetcher = now;
    while (fetcher > 0 && now - fetcher < most_steps_ahead && bytes + traffic[fetcher - 1] < cached_bytes) {
      bytes += traffic[--fetcher];
    }
    if (fetcher < now) std::ranges::copy(step.kernel->constants, std::back_inserter(arguments[fetcher].upcoming));
    traffic.push_back(step.group->bytes(layout.sizes()));
  }
}

/// A kernel starts at that end of its large inputs at which the last kernel to touch one stopped.
void alternate_directions(const Layout& layout, std::vector<Arguments>& arguments) {
  struct Touch {
    size_t step = 0;
    bool backwards = false;
  };
  std::map<int, Touch> touches;
  for (size_t now = 0; now < arguments.size(); ++now) {
    const Group& group = *layout.steps()[now].group;
    std::vector<int> large;
    for (const View* view : group.views()) {
      if (group.has_memory(*view) && !view->constant && view->bytes(layout.sizes()) >= fewest_reversed_bytes)
        large.push_back(view->buffer);
    }
    const Touch* latest = nullptr;
    for (const int buffer : large) {
      const auto found = touches.find(buffer);
      if (found != touches.end() && (latest == nullptr || found->second.step > latest->step)) latest = &found->second;
    }
    arguments[now].backwards = latest != nullptr && !latest->backwards;
    for (const int buffer : large) touches[buffer] = {now, arguments[now].backwards};
  }
}

}  // namespace

void add_cache_hints(const Layout& layout, std::vector<Arguments>& arguments) {
  fetch_ahead(layout, arguments);
  alternate_directions(layout, arguments);
}

}  // namespace kiln::runtime
