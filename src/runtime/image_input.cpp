#include "runtime/image_input.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <numeric>

namespace kiln::runtime {
namespace {

using image::PixelFormat;
using image::Pixels;

/// Every image has room for them after its taps, which also lets a CPU read the last weights as a whole vector.
constexpr size_t palette_colours = 256;

pixel::Coding coding_of(PixelFormat format) {
  if (format == PixelFormat::grey8) return pixel::Coding::grey;
  if (format == PixelFormat::palette8) return pixel::Coding::palette;
  return format == PixelFormat::nv12 ? pixel::Coding::nv12 : pixel::Coding::colours;
}

/// ITU-R BT.601, as each library rounds it.
pixel::GreyWeights grey_weights(image::Filter filter, bool blue_first) {
  pixel::GreyWeights weights{19595, 38470, 7471};
  if (filter == image::Filter::opencv_bilinear) weights = {19596, 38470, 7470};
  if (blue_first) std::swap(weights.low, weights.high);
  return weights;
}

/// One copy that takes the padding along is faster than packing the rows first, unless most of it is padding.
bool is_sparse(const image::Plane& plane) { return std::abs(plane.pitch) > 2 * plane.row_bytes; }

size_t staged_bytes(const image::Plane& plane) {
  if (plane.rows == 0) return 0;
  return (plane.rows - 1) * (is_sparse(plane) ? plane.row_bytes : std::abs(plane.pitch)) + plane.row_bytes;
}

}  // namespace

ImageInput::ImageInput(Device& device, Queue& queue)
    : device_(device), queue_(queue), kernel_(device.make_preprocessor()) {}

void ImageInput::set(std::span<const Pixels> images, const image::Preprocessing& how, const Type& input,
                     const Ints& shape) {
  frames_.clear();
  if (how_ != how) declare(how, input.dtype);
  const image::ImageAxes axes = image::image_axes(input, how);
  const auto stride = [&](int axis) {
    return std::accumulate(shape.begin() + axis + 1, shape.end(), 1LL, std::multiplies());
  };
  const auto fill = [&](int channel) { return static_cast<int>(how.fill.at(channel)); };
  canvas_ = {.sample_stride = element_count(shape) / std::ssize(images),
             .channel_stride = stride(axes.channel),
             .row_stride = stride(axes.height),
             .column_stride = stride(axes.width),
             .width = static_cast<int>(shape[axes.width]),
             .height = static_cast<int>(shape[axes.height]),
             .channels = static_cast<int>(shape[axes.channel]),
             .element_bytes = static_cast<int>(size_of(input.dtype)),
             .fill = pixel::colour_of(fill(0), fill(1), fill(2))};
  if (canvas_.sample_stride == 0) return;

  tabulate(images);
  if (!device_.is_host() && !tables_sent_) send_tables();
  canvas_.levels = table_at(0);
  for (size_t i = 0; i < images.size(); ++i) frames_.push_back(frame_of(images[i], entries_[i]));
  if (!device_.is_host()) stage(images);
}

void ImageInput::write(std::byte* input) {
  canvas_.data = input;
  kernel_->run(queue_, frames_, canvas_);
}

ImageRegion ImageInput::region(size_t image) const {
  if (image >= frames_.size()) fail("there is no image {}: the batch has {}", image, frames_.size());
  const auto& [across, down] = entries_[image].placement;
  return {across.in_image(0), down.in_image(0), canvas_.width * across.step, canvas_.height * down.step};
}

void ImageInput::declare(const image::Preprocessing& how, DType dtype) {
  const Tensor levels = image::levels_of(how, dtype);
  entries_.clear();
  level_words_ = levels.bytes().size / sizeof(int);
  tables_.resize(level_words_);
  std::memcpy(tables_.data(), levels.bytes().data.get(), levels.bytes().size);
  how_ = how;
}

/// Keeps the tables of as many images as are placed as they were.
void ImageInput::tabulate(std::span<const Pixels> images) {
  for (size_t i = 0; i < images.size(); ++i) {
    const Pixels& image = images[i];
    const image::Placement placement = image::place(image, canvas_.width, canvas_.height, *how_);
    if (i >= entries_.size() || entries_[i].placement != placement) {
      tables_sent_ = false;
      entries_.resize(i);
      tables_.resize(i == 0 ? level_words_ : entries_.back().palette + palette_colours);
      // Every filter leaves pixels alone that keep their size, and this one has the least to do.
      const bool copies = placement.across.copies() && placement.down.copies();
      const image::Filter filter = copies ? image::Filter::opencv_bilinear : how_->filter;
      Entry entry{.placement = placement, .antialiased = filter != image::Filter::opencv_bilinear};
      entry.across = tables_.size();
      image::append_taps(placement.across, filter, tables_);
      entry.down = tables_.size();
      image::append_taps(placement.down, filter, tables_);
      entry.palette = tables_.size();
      tables_.resize(tables_.size() + palette_colours);
      entries_.push_back(entry);
    }
    if (image.format != PixelFormat::palette8) continue;
    if (!device_.is_host() && kernel_->reaches(image.palette))
      fail("the palette is on the GPU; give it in host memory");
    std::array<int, palette_colours> palette{};
    std::memcpy(palette.data(), image.palette, image.colours * sizeof(int));
    int* kept = tables_.data() + entries_[i].palette;
    tables_sent_ = tables_sent_ && std::equal(palette.begin(), palette.end(), kept);
    std::ranges::copy(palette, kept);
  }
}

void ImageInput::send_tables() {
  const size_t bytes = tables_.size() * sizeof(int);
  queue_.use_stream(std::nullopt);  // The caller's last stream may be gone.
  device_tables_.reserve(size_class(bytes), device_, queue_);
  queue_.copy(device_tables_.memory.get(), tables_.data(), bytes);
  tables_sent_ = true;
}

const int* ImageInput::table_at(size_t place) const {
  return (device_.is_host() ? tables_.data() : reinterpret_cast<const int*>(device_tables_.memory.get())) + place;
}

pixel::Frame ImageInput::frame_of(const Pixels& image, const Entry& entry) const {
  const auto taps = [&](size_t place, const image::Extent& extent) {
    return pixel::Taps{table_at(place), static_cast<int>(extent.offset), static_cast<int>(extent.count)};
  };
  const bool blue_first =
      image.format == PixelFormat::bgr8 || image.format == PixelFormat::bgra8 || image.format == PixelFormat::palette8;
  const bool to_grey =
      (canvas_.channels == 1 || how_->channels == image::Channels::grey) && image.format != PixelFormat::grey8;
  const image::Plane chroma = image::chroma_plane(image);
  return {.pixels = image.pixels,
          .chroma = chroma.top,
          .palette = table_at(entry.palette),
          .pitch = image.pitch,
          .chroma_pitch = chroma.pitch,
          .across = taps(entry.across, entry.placement.across),
          .down = taps(entry.down, entry.placement.down),
          .grey = to_grey ? grey_weights(how_->filter, blue_first) : pixel::GreyWeights{},
          .pixel_bytes = static_cast<int>(image::main_plane(image).row_bytes / image.width),
          .coding = coding_of(image.format),
          .antialiased = entry.antialiased,
          .reversed = blue_first != (how_->channels == image::Channels::bgr)};
}

/// Copies the planes that lie in host memory to the GPU, and points their frames there.
void ImageInput::stage(std::span<const Pixels> images) {
  const auto room_for = [&](const image::Plane& plane) {
    return plane.rows == 0 || kernel_->reaches(plane.top) ? 0 : staged_bytes(plane);
  };
  size_t total = 0;
  for (const Pixels& image : images) total += room_for(image::main_plane(image)) + room_for(image::chroma_plane(image));
  if (total == 0) return;
  queue_.use_stream(std::nullopt);
  staging_.reserve(size_class(total), device_, queue_);

  auto* next = reinterpret_cast<uint8_t*>(staging_.memory.get());
  const auto send = [&](image::Plane plane, const uint8_t*& top, long long& pitch) {
    const size_t bytes = room_for(plane);
    if (bytes == 0) return;
    if (is_sparse(plane)) {
      packed_.resize(bytes);
      for (int64_t y = 0; y < plane.rows; ++y) {
        std::memcpy(packed_.data() + y * plane.row_bytes, plane.top + y * plane.pitch, plane.row_bytes);
      }
      plane = {packed_.data(), plane.row_bytes, plane.rows, plane.row_bytes};
    }
    const int64_t before_top = plane.pitch < 0 ? (1 - plane.rows) * plane.pitch : 0;
    queue_.copy(next, plane.top - before_top, bytes);
    top = next + before_top;
    pitch = plane.pitch;
    next += bytes;
  };
  for (size_t i = 0; i < images.size(); ++i) {
    send(image::main_plane(images[i]), frames_[i].pixels, frames_[i].pitch);
    send(image::chroma_plane(images[i]), frames_[i].chroma, frames_[i].chroma_pitch);
  }
}

}  // namespace kiln::runtime
