// Kiln for C++20: values over the C ABI of kiln.h, where each function is described. Failures throw kiln::Error.
#pragma once

#include <cstddef>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/detail.hpp"
#include "kiln/kiln.h"
#include "kiln/types.hpp"

namespace kiln::inline v1 {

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
  words.choose("precision", options.precision, {"fp32", "tf32", "fp16", "bf16", "int8"});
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
  for (const std::string& pattern : options.keep_fp32) words.add("keep-fp32", pattern);
  if (options.tolerance) words.add_numbers<double>("tolerance", "", {*options.tolerance}, ',');
  if (options.memory_limit) words.add("memory-limit", std::to_string(*options.memory_limit));
  if (options.scratch_limit) words.add("scratch-limit", std::to_string(*options.scratch_limit));
  if (!options.save_ranges.empty()) words.add("save-ranges", options.save_ranges);
  if (!options.ranges.empty()) words.add("ranges", options.ranges);
  const kiln_samples samples{sizeof samples, const_cast<std::vector<Sample>*>(&options.calibrate),
                             options.calibrate.size(), detail::read_sample};
  return Plan(detail::make(kiln_plan_destroy, words, options.logger, kiln_build_calibrated, network.get(),
                           options.calibrate.empty() ? nullptr : &samples));
}

inline Plan build(const Network& network) { return build(network, {}); }

/// Immutable, and shared by threads; copies are cheap.
class Engine {
 public:
  explicit Engine(const Plan& plan, const EngineOptions& options = {}) {
    detail::Words words;
    words.add_device_and_image(options);
    for (const std::string& path : options.plugins) words.add("plugin", path);
    if (options.find_nan) words.add("find-nan", "1");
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
    for (const Image& image : batch) images_.push_back(detail::across(image));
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
