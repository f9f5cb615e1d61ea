#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/preprocessor.h"
#include "image/resample.h"
#include "runtime/engine.h"
#include "runtime/pool.h"

namespace kiln::runtime {

/// The images of one input, made ready for the device's preprocessing kernel. Its memory only grows.
class ImageInput {
 public:
  ImageInput(Device& device, Queue& queue);

  /// Takes images that `image::shape_for` has given this shape for. On a GPU those in host memory are copied there.
  void set(std::span<const image::Pixels> images, const image::Preprocessing& how, const Type& input,
           const Ints& shape);
  /// Queues the kernel, which reads the pixels and writes the input.
  void write(std::byte* input);
  ImageRegion region(size_t image) const;
  size_t bytes() const { return device_tables_.bytes + staging_.bytes; }

 private:
  /// The places in `tables_` of what a frame points at.
  struct Entry {
    image::Placement placement;
    size_t across = 0, down = 0, palette = 0;
    bool antialiased = false;
  };

  void declare(const image::Preprocessing& how, DType dtype);
  void tabulate(std::span<const image::Pixels> images);
  void send_tables();
  const int* table_at(size_t place) const;
  pixel::Frame frame_of(const image::Pixels& image, const Entry& entry) const;
  void stage(std::span<const image::Pixels> images);

  Device& device_;
  Queue& queue_;
  std::unique_ptr<Preprocessor> kernel_;
  std::optional<image::Preprocessing> how_;
  std::vector<Entry> entries_;
  std::vector<int> tables_;  ///< The levels, then for each image its taps and its palette.
  size_t level_words_ = 0;
  bool tables_sent_ = false;
  std::vector<pixel::Frame> frames_;
  pixel::Canvas canvas_{};
  Held device_tables_, staging_;
  std::vector<uint8_t> packed_;  ///< Rows that lay far apart, on their way to the GPU.
};

}  // namespace kiln::runtime
