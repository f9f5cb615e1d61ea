// Kiln for C++20: values over the C ABI of kiln.h, where each function is described. Failures throw kiln::Error.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <map>
#include <memory>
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
enum class Precision { fp32, tf32, fp16, bf16 };
enum class IoType { model, f16 };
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
  std::string weights{};  ///< The path of Darknet weights or of a TensorFlow checkpoint.
};

struct Finding {
  Severity severity = Severity::error;  ///< `error` for a node that Kiln cannot run, or else `warning`.
  std::string node, op, message;
};

struct DimRange {
  int64_t least = 1, usual = 1, greatest = 1;
};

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
};

struct EngineOptions {
  std::string device = "auto";
  std::optional<std::string> timing_cache{};
  int threads = 0;
  Preprocessing preprocessing{};
  Logger logger{};
};

namespace detail {

inline void check(kiln_status status) {
  if (status != KILN_OK) throw Error(status, kiln_last_error());
}

/// Options in the C ABI's form.
class Words {
 public:
  void add(const char* name, std::string value) { pairs_.emplace_back(name, std::move(value)); }

  template <class Enum>
  void choose(const char* name, Enum choice, const std::vector<const char*>& words) {
    add(name, words.at(static_cast<size_t>(choice)));
  }

  template <class Number>
  void add_numbers(const char* name, std::string text, const std::vector<Number>& numbers, char separator) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      std::array<char, 32> digits{};
      if (i > 0) text += separator;
      text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), numbers[i]).ptr);
    }
    add(name, std::move(text));
  }

  void add_shapes(const std::map<std::string, Shape>& shapes) {
    for (const auto& [name, shape] : shapes) add_numbers("shape", name + '=', shape, 'x');
  }

  /// What building and loading have in common.
  template <class Options>
  void add_device_and_image(const Options& options) {
    add("device", options.device);
    add("threads", std::to_string(options.threads));
    if (options.timing_cache) add("timing-cache", *options.timing_cache);
    const Preprocessing& how = options.preprocessing;
    if (how.resize) choose("resize", *how.resize, {"stretch", "crop", "letterbox"});
    if (how.filter) choose("filter", *how.filter, {"pillow-bilinear", "pillow-bicubic", "opencv-bilinear"});
    if (!how.fill.empty()) add_numbers("fill", "", how.fill, ',');
    if (how.channels) choose("channels", *how.channels, {"rgb", "bgr", "grey"});
    if (how.scale) add_numbers<double>("scale", "", {*how.scale}, ',');
    if (!how.mean.empty()) add_numbers("mean", "", how.mean, ',');
    if (!how.std.empty()) add_numbers("std", "", how.std, ',');
  }

  std::vector<const char*> list() const {
    std::vector<const char*> words;
    for (const auto& [name, value] : pairs_) words.insert(words.end(), {name, value.c_str()});
    words.push_back(nullptr);
    return words;
  }

 private:
  std::vector<std::pair<const char*, std::string>> pairs_;
};

inline Words words_of(const LoadOptions& options) {
  Words words;
  words.add_shapes(options.shapes);
  for (const std::string& name : options.outputs) words.add("output", name);
  for (const auto& [name, value] : options.constants) words.add("set", name + '=' + value);
  if (!options.weights.empty()) words.add("weights", options.weights);
  return words;
}

/// Carries a callback's exception round the library, which it must not pass through.
struct Relay {
  const Logger& logger;
  std::exception_ptr thrown{};

  template <class Call>
  static bool call(void* user, const Call& callback) noexcept {
    auto& relay = *static_cast<Relay*>(user);
    try {
      return !relay.thrown && callback(relay.logger);
    } catch (...) {
      relay.thrown = std::current_exception();
      return false;
    }
  }
  static void message(void* user, kiln_severity severity, const char* text) {
    call(user, [&](const Logger& to) {
      to.on_message(static_cast<Severity>(severity), text);
      return true;
    });
  }
  static int progress(void* user, const char* stage, size_t done, size_t total) {
    return call(user, [&](const Logger& to) { return !to.on_progress || to.on_progress(stage, done, total); }) ? 1 : 0;
  }
};

/// Owns what `create(leading..., options, logger, &handle)` makes.
template <class Handle, class Create, class... Leading>
std::shared_ptr<Handle> make(void (*destroy)(Handle*), const Words& words, const Logger& logger, Create create,
                             Leading... leading) {
  Relay relay{logger};
  const kiln_logger callbacks{sizeof(kiln_logger), &relay, logger.on_message ? Relay::message : nullptr,
                              Relay::progress};
  Handle* handle = nullptr;
  const kiln_status status = create(leading..., words.list().data(), &callbacks, &handle);
  std::shared_ptr<Handle> owner(handle, destroy);
  if (relay.thrown) std::rethrow_exception(relay.thrown);
  check(status);
  return owner;
}

/// What `function(leading..., &result)` gives.
template <class Result, class Function, class... Leading>
Result result_of(Function function, Leading... leading) {
  Result result{};
  check(function(leading..., &result));
  return result;
}

template <class Handle, class Count, class Describe>
std::vector<Port> ports(const Handle* handle, kiln_side side, Count count, Describe describe) {
  std::vector<Port> all(count(handle, side));
  for (size_t index = 0; index < all.size(); ++index) {
    kiln_port port{};
    port.size = sizeof port;
    check(describe(handle, side, index, &port));
    const int32_t axes = port.rank < 0 ? 0 : port.rank;
    all[index] = {port.name, static_cast<DType>(port.dtype), Shape(port.shape, port.shape + axes),
                  std::vector<std::string>(port.dim_names, port.dim_names + axes), port.rank < 0};
  }
  return all;
}

template <std::ranges::contiguous_range Values>
size_t bytes_of(const Values& values) {
  return std::ranges::size(values) * sizeof(std::ranges::range_value_t<Values>);
}

template <class Create, class... Source>
std::vector<Finding> findings(const LoadOptions& options, Create create, Source... source) {
  const auto report = make(kiln_report_destroy, words_of(options), options.logger, create, source...);
  std::vector<Finding> all(kiln_report_count(report.get()));
  for (size_t index = 0; index < all.size(); ++index) {
    kiln_finding finding{};
    finding.size = sizeof finding;
    check(kiln_report_finding(report.get(), index, &finding));
    all[index] = {static_cast<Severity>(finding.severity), finding.node, finding.op, finding.message};
  }
  return all;
}

}  // namespace detail

/// What would stop or spoil a build of a model: errors, then warnings.
inline std::vector<Finding> check(const std::string& path, const LoadOptions& options = {}) {
  return detail::findings(options, kiln_check, path.c_str());
}
inline std::vector<Finding> check(std::span<const std::byte> bytes, const LoadOptions& options = {}) {
  return detail::findings(options, kiln_check_bytes, bytes.data(), bytes.size());
}

/// A tensor inside a network that is made layer by layer.
enum class Value : kiln_value {};

/// A size, or the name of an open axis.
struct Axis {
  Axis(std::integral auto number) : size(static_cast<int64_t>(number)) {}
  Axis(const char* dim_name) : name(dim_name) {}
  int64_t size = -1;
  std::string name;
};

/// Each list has one entry for each spatial axis, or is empty for the default.
struct Window {
  Shape extent{};  ///< Of a pool. A convolution takes it from its weights.
  Shape stride{}, dilation{}, padding{};
  Shape padding_after{};  ///< Where it differs from the padding before.
};

/// Copies refer to the same network.
class Network {
 public:
  /// Empty, to add layers to.
  Network() : handle_(detail::result_of<kiln_network*>(kiln_network_create), kiln_network_destroy) {}
  static Network load(const std::string& path, const LoadOptions& options = {}) {
    return Network(options, kiln_network_load, path.c_str());
  }
  static Network from_bytes(std::span<const std::byte> bytes, const LoadOptions& options = {}) {
    return Network(options, kiln_network_from_bytes, bytes.data(), bytes.size());
  }

  std::vector<Port> inputs() const {
    return detail::ports(get(), KILN_INPUT, kiln_network_port_count, kiln_network_port);
  }
  std::vector<Port> outputs() const {
    return detail::ports(get(), KILN_OUTPUT, kiln_network_port_count, kiln_network_port);
  }
  kiln_network* get() const { return handle_.get(); }

  void set_scope(const std::string& scope) { detail::check(kiln_set_scope(get(), scope.c_str())); }
  Value input(const std::string& name, DType dtype, const std::vector<Axis>& axes) {
    Shape shape;
    std::vector<const char*> names;
    for (const Axis& axis : axes) {
      shape.push_back(axis.size);
      names.push_back(axis.name.c_str());
    }
    const kiln_port port{sizeof port,  name.c_str(), static_cast<kiln_dtype>(dtype), static_cast<int32_t>(axes.size()),
                         shape.data(), names.data()};
    return add(kiln_add_input, &port);
  }
  void output(const std::string& name, Value x) { detail::check(kiln_add_output(get(), name.c_str(), id(x))); }
  template <std::ranges::contiguous_range Values>
  Value constant(const Shape& shape, const Values& values) {
    const auto dtype = static_cast<kiln_dtype>(dtype_of<std::ranges::range_value_t<Values>>());
    const kiln_tensor tensor{
        sizeof tensor,           dtype, static_cast<int32_t>(shape.size()), shape.data(), std::ranges::data(values),
        detail::bytes_of(values)};
    return add(kiln_add_constant, &tensor);
  }
  Value elementwise(const std::string& function, const std::vector<Value>& operands) {
    return add(kiln_add_elementwise, function.c_str(), ids(operands).data(), operands.size());
  }
  Value cast(Value x, DType dtype) { return add(kiln_add_cast, id(x), static_cast<kiln_dtype>(dtype)); }
  Value conv(Value x, Value weights, const Window& window = {}, int64_t groups = 1) {
    const kiln_window lists = window_of(window);
    return add(kiln_add_conv, id(x), id(weights), &lists, groups);
  }
  Value pool(const std::string& kind, Value x, const Window& window) {
    const kiln_window lists = window_of(window);
    return add(kiln_add_pool, kind.c_str(), id(x), &lists);
  }
  Value matmul(Value a, Value b) { return add(kiln_add_matmul, id(a), id(b)); }
  Value reduce(const std::string& kind, Value x, const Shape& axes) {
    return add(kiln_add_reduce, kind.c_str(), id(x), axes.data(), axes.size());
  }
  Value softmax(Value x, int64_t axis = -1) { return add(kiln_add_softmax, id(x), axis); }
  Value norm(Value x, const Shape& axes = {-1}, double epsilon = 1e-5) {
    return add(kiln_add_norm, id(x), axes.data(), axes.size(), epsilon);
  }
  Value reshape(Value x, const Shape& shape) { return add(kiln_add_reshape, id(x), shape.data(), shape.size()); }
  Value transpose(Value x, const Shape& order) { return add(kiln_add_transpose, id(x), order.data(), order.size()); }
  Value slice(Value x, int64_t axis, int64_t start, int64_t length) {
    return add(kiln_add_slice, id(x), axis, start, length);
  }
  Value concat(const std::vector<Value>& parts, int64_t axis) {
    return add(kiln_add_concat, ids(parts).data(), parts.size(), axis);
  }
  Value gather(Value x, Value indices, int64_t axis = 0) { return add(kiln_add_gather, id(x), id(indices), axis); }

 private:
  template <class Create, class... Source>
  Network(const LoadOptions& options, Create create, Source... source) {
    handle_ = detail::make(kiln_network_destroy, detail::words_of(options), options.logger, create, source...);
  }

  template <class Function, class... Arguments>
  Value add(Function function, Arguments... arguments) {
    return Value{detail::result_of<kiln_value>(function, get(), arguments...)};
  }
  static kiln_value id(Value value) { return static_cast<kiln_value>(value); }
  static std::vector<kiln_value> ids(const std::vector<Value>& values) {
    std::vector<kiln_value> all;
    for (const Value value : values) all.push_back(id(value));
    return all;
  }
  static kiln_window window_of(const Window& window) {
    size_t rank = 0;
    const auto list = [&rank](const Shape& values) -> const int64_t* {
      if (values.empty()) return nullptr;
      if (rank != 0 && rank != values.size()) throw Error(KILN_BAD_INPUT, "the lists of a window differ in length");
      rank = values.size();
      return values.data();
    };
    kiln_window lists{sizeof lists,
                      0,
                      list(window.extent),
                      list(window.stride),
                      list(window.dilation),
                      list(window.padding),
                      list(window.padding_after)};
    lists.rank = rank;
    return lists;
  }

  std::shared_ptr<kiln_network> handle_;
};

/// Immutable; copies are cheap.
class Plan {
 public:
  static Plan load(const std::string& path) {
    return Plan(detail::result_of<kiln_plan*>(kiln_plan_load, path.c_str()));
  }
  static Plan from_bytes(std::span<const std::byte> bytes) {
    return Plan(detail::result_of<kiln_plan*>(kiln_plan_from_bytes, bytes.data(), bytes.size()));
  }

  void save(const std::string& path) const { detail::check(kiln_plan_save(get(), path.c_str())); }
  std::vector<std::byte> bytes() const {
    std::vector<std::byte> all(detail::result_of<size_t>(kiln_plan_to_bytes, get(), nullptr, size_t{0}));
    detail::result_of<size_t>(kiln_plan_to_bytes, get(), all.data(), all.size());
    return all;
  }
  const kiln_plan* get() const { return handle_.get(); }

 private:
  friend Plan build(const Network& network, const BuildOptions& options);
  explicit Plan(kiln_plan* handle) : handle_(handle, kiln_plan_destroy) {}
  explicit Plan(std::shared_ptr<kiln_plan> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<kiln_plan> handle_;
};

inline Plan build(const Network& network, const BuildOptions& options) {
  detail::Words words;
  words.add_device_and_image(options);
  words.choose("precision", options.precision, {"fp32", "tf32", "fp16", "bf16"});
  words.choose("io-type", options.io_type, {"model", "f16"});
  words.choose("io-layout", options.io_layout, {"model", "nhwc"});
  words.choose("kernels", options.kernels, {"all", "generated"});
  words.add("effort", std::to_string(options.effort));
  words.add_shapes(options.shapes);
  for (const auto& [name, range] : options.dims) {
    words.add_numbers("dim", name + '=', Shape{range.least, range.usual, range.greatest}, ':');
  }
  for (const std::string& architecture : options.architectures) words.add("arch", architecture);
  if (options.score_threshold) words.add_numbers<double>("score-threshold", "", {*options.score_threshold}, ',');
  if (options.nms_threshold) words.add_numbers<double>("nms-threshold", "", {*options.nms_threshold}, ',');
  if (options.max_detections) words.add("max-detections", std::to_string(*options.max_detections));
  return Plan(detail::make(kiln_plan_destroy, words, options.logger, kiln_build, network.get()));
}

inline Plan build(const Network& network) { return build(network, {}); }

/// Immutable, and shared by threads; copies are cheap.
class Engine {
 public:
  explicit Engine(const Plan& plan, const EngineOptions& options = {}) {
    detail::Words words;
    words.add_device_and_image(options);
    handle_ = detail::make(kiln_engine_destroy, words, options.logger, kiln_engine_create, plan.get());
  }

  std::string device() const { return kiln_engine_device(get()); }
  std::vector<Port> inputs() const {
    return detail::ports(get(), KILN_INPUT, kiln_engine_port_count, kiln_engine_port);
  }
  std::vector<Port> outputs() const {
    return detail::ports(get(), KILN_OUTPUT, kiln_engine_port_count, kiln_engine_port);
  }
  const kiln_engine* get() const { return handle_.get(); }

 private:
  std::shared_ptr<kiln_engine> handle_;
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

/// The part of an image, in its pixels, that a whole input shows. A letterbox reaches beyond the image.
struct Region {
  double left = 0, top = 0, width = 0, height = 0;

  /// From fractions of the input to pixels of the image.
  double x(double fraction) const { return left + fraction * width; }
  double y(double fraction) const { return top + fraction * height; }
};

/// An input or output, by index or by name. Only for use as an argument.
class PortRef {
 public:
  PortRef(std::integral auto index) : index_(static_cast<size_t>(index)) {}
  PortRef(const char* name) : name_(name) {}
  PortRef(const std::string& name) : name_(name.c_str()) {}

  size_t index_in(const kiln_context* context, kiln_side side) const {
    return name_ == nullptr ? index_ : detail::result_of<size_t>(kiln_context_find, context, side, name_);
  }

 private:
  size_t index_ = SIZE_MAX;
  const char* name_ = nullptr;
};

/// An output on the engine's device, which lives as long as any copy of this.
class Buffer {
 public:
  void* data() const { return kiln_buffer_data(handle_.get()); }
  size_t bytes() const { return kiln_buffer_bytes(handle_.get()); }

 private:
  friend class Context;
  explicit Buffer(kiln_buffer* handle) : handle_(handle, kiln_buffer_destroy) {}

  std::shared_ptr<kiln_buffer> handle_;
};

/// One for each thread. It keeps its engine alive.
class Context {
 public:
  explicit Context(const Engine& engine)
      : handle_(detail::result_of<kiln_context*>(kiln_context_create, engine.get()), kiln_context_destroy) {}

  void set_shape(PortRef input, const Shape& shape) {
    detail::check(kiln_context_set_shape(get(), in(input), shape.data(), shape.size()));
  }
  Shape input_shape(PortRef input) const { return shape_of(KILN_INPUT, in(input)); }
  Shape output_shape(PortRef output) const { return shape_of(KILN_OUTPUT, out(output)); }

  /// Copies host memory in.
  void set_input(PortRef input, DType dtype, const void* data, size_t bytes) {
    detail::check(kiln_context_set_input(get(), in(input), static_cast<kiln_dtype>(dtype), data, bytes));
  }
  template <std::ranges::contiguous_range Values>
  void set_input(PortRef input, const Values& values) {
    set_input(input, dtype_of<std::ranges::range_value_t<Values>>(), std::ranges::data(values),
              detail::bytes_of(values));
  }
  /// Host memory may be reused at once. Pixels on the GPU are read by every run, until the input is set again or bound.
  void set_image(PortRef input, const Image& image) { set_images(input, {&image, 1}); }
  void set_images(PortRef input, std::span<const Image> batch) {
    images_.clear();
    for (const Image& image : batch) {
      images_.push_back({sizeof(kiln_image), image.pixels, image.width, image.height, image.pitch,
                         static_cast<kiln_pixel_format>(image.format), image.palette, image.colours, image.chroma_pitch,
                         image.chroma});
    }
    detail::check(kiln_context_set_images(get(), in(input), images_.data(), images_.size()));
  }
  Region image_region(PortRef input, size_t image = 0) const {
    kiln_region region{};
    region.size = sizeof region;
    detail::check(kiln_context_image_region(get(), in(input), image, &region));
    return {region.left, region.top, region.width, region.height};
  }

  /// These use the caller's memory on the engine's device, with no copy. Null unbinds.
  void bind_input(PortRef input, const void* data, size_t bytes) {
    detail::check(kiln_context_bind_input(get(), in(input), data, bytes));
  }
  void bind_output(PortRef output, void* data, size_t bytes) {
    detail::check(kiln_context_bind_output(get(), out(output), data, bytes));
  }
  /// The input of this name, or else the output.
  void bind(const std::string& name, void* data, size_t bytes) {
    size_t index = 0;
    if (kiln_context_find(get(), KILN_INPUT, name.c_str(), &index) == KILN_OK) return bind_input(index, data, bytes);
    const std::string no_input = kiln_last_error();
    if (kiln_context_find(get(), KILN_OUTPUT, name.c_str(), &index) == KILN_OK) return bind_output(index, data, bytes);
    throw Error(KILN_BAD_INPUT, (no_input + '\n' + kiln_last_error()).c_str());
  }

  void run() { detail::check(kiln_context_run(get())); }
  /// Takes a cudaStream_t, and does not wait.
  void enqueue(void* stream) { detail::check(kiln_context_enqueue(get(), stream)); }
  void wait() { detail::check(kiln_context_wait(get())); }

  /// In host memory, valid until the next run. Waits for the last.
  template <class T>
  std::span<const T> output(PortRef output) {
    const void* data = nullptr;
    const auto dtype = static_cast<kiln_dtype>(dtype_of<T>());
    const auto bytes = detail::result_of<size_t>(kiln_context_output, get(), out(output), dtype, &data);
    return {static_cast<const T*>(data), bytes / sizeof(T)};
  }

  /// Leaves it on the device, and does not wait. Later runs write elsewhere.
  Buffer take_output(PortRef output) {
    return Buffer(detail::result_of<kiln_buffer*>(kiln_context_take_output, get(), out(output)));
  }

  kiln_context* get() const { return handle_.get(); }

 private:
  size_t in(PortRef port) const { return port.index_in(get(), KILN_INPUT); }
  size_t out(PortRef port) const { return port.index_in(get(), KILN_OUTPUT); }
  Shape shape_of(kiln_side side, size_t index) const {
    const int64_t* sizes = nullptr;
    const auto rank = detail::result_of<size_t>(kiln_context_shape, get(), side, index, &sizes);
    return {sizes, sizes + rank};
  }

  std::unique_ptr<kiln_context, void (*)(kiln_context*)> handle_;
  std::vector<kiln_image> images_;
};

}  // namespace kiln::inline v1
