// The types and options of kiln.hpp, which is the header to include.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/kiln.h"

namespace kiln::inline v1 {

class Error : public std::runtime_error {
 public:
  Error(kiln_status status, const char* message) : std::runtime_error(message), status_(status) {}
  kiln_status status() const { return status_; }

 private:
  kiln_status status_;
};

enum class DType : kiln_dtype { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64 };
enum class Severity : kiln_severity { error, warning, info, debug };
enum class PixelFormat : kiln_pixel_format { rgb8, bgr8, rgba8, bgra8, grey8, palette8, nv12 };
enum class Precision { fp32, tf32, fp16, bf16, int8 };
enum class IoType { model, f16 };
enum class IndexType { model, i32 };
enum class IoLayout { model, nhwc };
enum class Kernels { all, generated };
enum class Resize { stretch, crop, letterbox };
enum class Filter { pillow_bilinear, pillow_bicubic, opencv_bilinear };
enum class Channels { rgb, bgr, grey };

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::same_as<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::integral<T>) {
    constexpr int doublings = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return static_cast<DType>((std::signed_integral<T> ? KILN_I8 : KILN_U8) + doublings);
  } else if constexpr (std::same_as<T, float> || std::same_as<T, double>) {
    return std::same_as<T, float> ? DType::f32 : DType::f64;
  } else {
    static_assert(std::same_as<T, Float16> || std::same_as<T, BFloat16>, "no tensor has elements of this type");
    return std::same_as<T, Float16> ? DType::f16 : DType::bf16;
  }
}

using Shape = std::vector<int64_t>;

struct Port {
  std::string name;
  DType dtype = DType::f32;
  Shape shape{};                         ///< -1 along an open axis.
  std::vector<std::string> dim_names{};  ///< Such as "batch" along an open axis, else empty.
  bool open_rank = false;  ///< Of an output whose number of axes only a run can tell; `shape` is then empty.
};

struct Logger {
  /// If empty, warnings go to standard error.
  std::function<void(Severity, std::string_view message)> on_message{};
  /// Returns false to cancel the work.
  std::function<bool(std::string_view stage, size_t done, size_t total)> on_progress{};
};

/// value = (pixel * scale - mean) / std. What is not set stays as the plan has it, or takes its default.
struct Preprocessing {
  std::optional<Resize> resize{};
  std::optional<Channels> channels{};
  std::optional<double> scale{};
  std::vector<double> mean{}, std{};  ///< One for all channels, or one for each.
  std::optional<Filter> filter{};
  std::vector<double> fill{};  ///< Of a letterbox, from 0 to 255.
};

struct LoadOptions {
  std::map<std::string, Shape> shapes{};
  std::vector<std::string> outputs{};              ///< Keeps only these tensors, inner ones too.
  std::map<std::string, std::string> constants{};  ///< Inputs to turn into constants: {"is_training", "false"}.
  Logger logger{};
  std::string weights{};               ///< The path of Darknet weights or of a TensorFlow checkpoint.
  std::vector<std::string> plugins{};  ///< The paths of libraries.
  bool fallback = true;
  IndexType index_type = IndexType::model;
};

struct Finding {
  Severity severity = Severity::error;  ///< `error` for a node that Kiln cannot run, or else `warning`.
  std::string node, op, message;
};

struct DimRange {
  int64_t least = 1, usual = 1, greatest = 1;
};

/// In host memory, or on the engine's GPU.
struct Image {
  Image(const void* top_row, std::integral auto columns, std::integral auto rows, std::integral auto row_step,
        PixelFormat order)
      : pixels(top_row),
        width(static_cast<int32_t>(columns)),
        height(static_cast<int32_t>(rows)),
        pitch(static_cast<int32_t>(row_step)),
        format(order) {}

  const void* pixels;
  int32_t width, height;
  int32_t pitch;  ///< Bytes from one row to the one below: negative for a bottom-up bitmap.
  PixelFormat format;
  const void* palette = nullptr;  ///< For palette8: blue, green, red and a spare byte for each of the `colours`.
  int32_t colours = 0;
  const void* chroma = nullptr;  ///< For nv12, unless U and V go on after the last row of Y.
  int32_t chroma_pitch = 0;
};

/// The value of one input, in host memory that the caller keeps until the build ends.
struct SampleInput {
  template <std::ranges::contiguous_range Values>
  SampleInput(const Values& values, Shape sizes)
      : dtype(dtype_of<std::ranges::range_value_t<Values>>()),
        shape(std::move(sizes)),
        bytes(std::as_bytes(std::span(values))) {}
  SampleInput(const Image& pixels) : image(pixels) {}  // NOLINT(google-explicit-constructor)

  DType dtype = DType::f32;
  Shape shape;
  std::span<const std::byte> bytes;
  std::optional<Image> image;
};
using Sample = std::map<std::string, SampleInput>;

struct BuildOptions {
  std::string device = "auto";
  Precision precision = Precision::fp32;
  IoType io_type = IoType::model;
  IoLayout io_layout = IoLayout::model;
  std::map<std::string, Shape> shapes{};
  std::map<std::string, DimRange> dims{};
  int effort = 2;
  Kernels kernels = Kernels::all;
  std::vector<std::string> architectures{};
  std::optional<std::string> timing_cache{};  ///< Unset for the one in the user's cache folder; empty for none.
  int threads = 0;
  Preprocessing preprocessing{};
  Logger logger{};
  /// Any of these makes a Darknet detector select its boxes. The defaults are then 0.25, 0.45 and 300.
  std::optional<double> score_threshold{}, nms_threshold{};
  std::optional<int> max_detections{};
  std::vector<Sample> calibrate{};
  std::vector<std::string> keep_fp32{};  ///< Names of nodes or tensors, in which `*` stands for any text.
  std::optional<double> tolerance{};
  std::optional<size_t> memory_limit{}, scratch_limit{};  ///< In bytes.
  std::string save_ranges{}, ranges{};  ///< A file to write what `calibrate` finds, and one to read in its place.
};

struct EngineOptions {
  std::string device = "auto";
  std::optional<std::string> timing_cache{};
  int threads = 0;
  Preprocessing preprocessing{};
  Logger logger{};
  std::vector<std::string> plugins{};  ///< The paths of libraries.
  bool find_nan = false;               ///< A run fails at the first node that makes a NaN or an infinity. It is slow.
};

}  // namespace kiln::inline v1
