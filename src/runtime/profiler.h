#pragma once

#include <map>
#include <memory>
#include <vector>

#include "runtime/layout.h"

namespace kiln::runtime {

/// What each group has cost, over all the times that it ran.
class Profiler {
 public:
  /// Times the steps, unless it has done so for this layout before.
  void add(const std::shared_ptr<const Layout>& layout, const std::vector<Arguments>& arguments, Device& device,
           Queue& queue);
  /// `place` identifies the layer, which may also be a plugin between stages.
  void add(const void* place, const LayerProfile& more);
  /// In the order in which they first ran.
  const std::vector<LayerProfile>& layers() const { return layers_; }

 private:
  std::map<std::shared_ptr<const Layout>, std::vector<LayerProfile>> timed_;
  std::map<const void*, size_t> places_;
  std::vector<LayerProfile> layers_;
};

}  // namespace kiln::runtime
