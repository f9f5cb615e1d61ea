#include "import/darknet/weights.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/files.h"
#include "graph/builder.h"

namespace kiln::darknet {
namespace {

std::string weights_beside(const std::string& cfg) {
  const size_t dot = cfg.find_last_of("./\\");
  return (dot != std::string::npos && cfg[dot] == '.' ? cfg.substr(0, dot) : cfg) + ".weights";
}

bool all_finite(const Tensor& tensor) {
  constexpr uint32_t exponent = 0x7F800000;
  bool finite = true;
  for (const uint32_t bits : tensor.values<uint32_t>()) finite &= (bits & exponent) != exponent;
  release_pages(tensor.bytes());
  return finite;
}

/// What people often have in place of weights; empty if it is none of those.
std::string_view what_instead(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, 1024);
  if (head.empty()) return "the file is empty; download it again";
  if (head.starts_with("version https://git-lfs"))
    return "this is a Git LFS pointer; fetch the real file with `git lfs pull`";
  if (head.find("<html") != std::string_view::npos || head.find("<!DOCTYPE") != std::string_view::npos) {
    return "this is a web page; download the file itself, from its \"raw\" or \"download\" link";
  }
  if (head.starts_with("PK"))
    return "this is a zip archive or a PyTorch checkpoint; give the .weights file that Darknet wrote";
  return {};
}

}  // namespace

Weights::Weights(const ModelSource& source, const ImportOptions& options, bool needed, const Log& log)
    : path_(options.weights), counted_(options.only_structure) {
  if (!path_.empty()) {
    bytes_ = map_file(path_);
  } else if (source.folder.empty()) {
    if (needed) fail("a cfg holds no weights; name their file with --weights");
    return;
  } else {
    try {
      bytes_ = map_file(weights_beside(source.name));
    } catch (const Failure& failure) {
      if (failure.fault() != Fault::input) throw;
      if (needed) fail("a cfg holds no weights; name their file with --weights\n  tried {}", failure.what());
      return;
    }
    path_ = weights_beside(source.name);
    log.info(strf("taking the weights from {}", path_));
  }
  if (source.on_external_file) source.on_external_file(path_);
  read_header();
}

void Weights::read_header() {
  const std::string_view instead = what_instead(bytes_.view());
  if (!instead.empty()) fail("{}: {}", path_, instead);
  // A major, minor and patch version. The oldest files have the learning rate, momentum and decay there instead.
  std::array<uint32_t, 3> version{};
  std::memcpy(version.data(), bytes_.data.get(), std::min(bytes_.size, sizeof version));
  const auto is_plausible = [](uint32_t bits) {
    return bits <= UINT16_MAX || (std::bit_cast<float>(bits) > 1e-12F && std::bit_cast<float>(bits) <= 1);
  };
  if (!std::ranges::all_of(version, is_plausible)) {
    fail("{}: does not start as Darknet weights do; give the .weights file that Darknet wrote", path_);
  }
  oldest_ = version[0] > 1000 || version[1] > 1000;
  // The count of images seen in training grew to 64 bits in version 0.2.
  const bool wide_count = !oldest_ && version[0] * 10 + version[1] >= 2;
  fork_ = wide_count && version[2] > 0;
  position_ = sizeof version + (wide_count ? 8 : 4);
  if (bytes_.size < position_)
    fail("{}: is cut short within its header, at {} bytes; download it again", path_, bytes_.size);
}

Value Weights::take(Graph& graph, const Ints& shape) {
  const int64_t count = element_count(shape);
  if (count > INT32_MAX) fail("it would have {} weights, more than Darknet can hold; check its sizes", count);
  const size_t start = position_;
  position_ += count * sizeof(float);
  if (position_ <= bytes_.size) {
    const Tensor tensor(DType::f32, shape, bytes_.slice(start, position_ - start));
    if (first_flaw_.empty() && !all_finite(tensor)) first_flaw_ = "NaN or infinity for " + describe(graph.stamp);
    return constant(graph, tensor);
  }
  if (ends_in_.empty()) ends_in_ = describe(graph.stamp);
  if (counted_ && path_.empty()) return constant(graph, Tensor(DType::f32, shape));
  return broadcast_to(constant(graph, Tensor::of_reals(DType::f32, {}, {1})), to_shape(shape));
}

Value Weights::take_variances(Graph& graph, int64_t count) {
  const Value variances = take(graph, {count});
  const bool negative = position_ <= bytes_.size &&
                        std::ranges::any_of(variances.constant()->values<float>(), [](float v) { return v < 0; });
  if (negative && first_flaw_.empty()) first_flaw_ = "a negative variance for " + describe(graph.stamp);
  return variances;
}

void Weights::finish() const {
  if (path_.empty()) return;
  constexpr std::string_view same_cfg = "give the cfg that it was trained with, with the same classes and filters";
  if (position_ > bytes_.size) {
    fail("{}: is too short: it has {} bytes and ends in {}, but the cfg needs {}; download it again, or {}", path_,
         bytes_.size, ends_in_, position_, same_cfg);
  }
  if (position_ < bytes_.size) {
    fail("{}: is too long: it has {} bytes, but the cfg needs only {}; {}", path_, bytes_.size, position_, same_cfg);
  }
  if (!first_flaw_.empty()) {
    fail("{}: has {}, so it is damaged or its training diverged; take another copy, or {}", path_, first_flaw_,
         same_cfg);
  }
}

}  // namespace kiln::darknet
