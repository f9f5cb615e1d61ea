#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "backend/backend.h"

namespace kiln::runtime {

/// Puts constants on a device, each form of each once, and gives a mapped file's pages back as it goes.
class WeightStore : public Weights {
 public:
  /// All three must outlive the calls; the device must outlive the store.
  WeightStore(const std::vector<Buffer>& buffers, Device& device, Queue& queue)
      : buffers_(buffers), device_(device), queue_(queue) {}

  Strided host(const View& view) const override;
  const std::byte* packed(const View& view, const std::string& format, size_t bytes,
                          const std::function<void(std::byte*)>& fill) override;
  /// A whole constant buffer, in its storage type.
  std::byte* plain(int buffer);

  size_t bytes() const { return bytes_; }
  /// All that was asked for since the last call.
  std::vector<Region> take_requests() { return std::exchange(requests_, {}); }

 private:
  std::byte* upload(const std::string& key, int buffer, size_t bytes, const std::function<void(std::byte*)>& fill);

  const std::vector<Buffer>& buffers_;
  Device& device_;
  Queue& queue_;
  std::map<std::string, Memory> memories_;
  std::vector<Region> requests_;
  size_t bytes_ = 0;
};

}  // namespace kiln::runtime
