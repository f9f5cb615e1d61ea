// Operators of your own, in C++. It needs no part of Kiln's library unless you call `register_plugin`.
//
//   struct Twice {
//     static constexpr const char* name = "Twice";          // Optional: domain, version, flags.
//     Twice(const kiln::plugin::Node& node);                // Optional. One is made for each node.
//     static void infer(kiln::plugin::Rule& rule);          // Optional: outputs are like the first input.
//     void run_cpu(kiln::plugin::Call& call) const;         // One of these two, or both.
//     void run_cuda(kiln::plugin::Call& call) const;
//   };
//   KILN_PLUGINS(Twice)
//
// What they throw becomes an error that names the plugin. See docs/plugins.md.
#ifndef KILN_PLUGIN_HPP
#define KILN_PLUGIN_HPP

#include <array>
#include <cstdint>
#include <exception>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "kiln/plugin.h"

namespace kiln::plugin {

template <class T>
inline constexpr kiln_dtype dtype_of = std::is_same_v<T, float>     ? KILN_F32
                                       : std::is_same_v<T, double>  ? KILN_F64
                                       : std::is_same_v<T, bool>    ? KILN_BOOL
                                       : std::is_same_v<T, int64_t> ? KILN_I64
                                       : std::is_same_v<T, int32_t> ? KILN_I32
                                       : std::is_same_v<T, int8_t>  ? KILN_I8
                                       : std::is_same_v<T, uint8_t> ? KILN_U8
                                                                    : -1;

class Node {
 public:
  explicit Node(const kiln_plugin_node& node) : node_(node) {}

  size_t input_count() const { return node_.input_count; }
  size_t output_count() const { return node_.output_count; }

  /// Null if the node has none of that name.
  const kiln_attribute* attribute(std::string_view name) const {
    for (const kiln_attribute& each : std::span(node_.attributes, node_.attribute_count)) {
      if (each.name == name) return &each;
    }
    return nullptr;
  }
  template <class T>
  std::vector<T> numbers(std::string_view name) const {
    const kiln_attribute* found = of_kind(name, KILN_NUMBERS);
    std::vector<T> all(found != nullptr ? found->bytes / sizeof(int64_t) : 0);
    for (size_t i = 0; i < all.size(); ++i) {
      all[i] = found->dtype == KILN_I64 ? static_cast<T>(static_cast<const int64_t*>(found->data)[i])
                                        : static_cast<T>(static_cast<const double*>(found->data)[i]);
    }
    return all;
  }
  template <class T>
  T number(std::string_view name, T otherwise) const {
    const std::vector<T> all = numbers<T>(name);
    return all.empty() ? otherwise : all[0];
  }
  std::string_view text(std::string_view name, std::string_view otherwise = "") const {
    const kiln_attribute* found = of_kind(name, KILN_TEXT);
    return found != nullptr ? std::string_view(static_cast<const char*>(found->data), found->bytes) : otherwise;
  }

 private:
  const kiln_attribute* of_kind(std::string_view name, kiln_attribute_kind kind) const {
    const kiln_attribute* found = attribute(name);
    if (found != nullptr && found->kind != kind)
      throw std::runtime_error("the attribute " + std::string(name) + " is of another kind");
    return found;
  }

  const kiln_plugin_node& node_;
};

/// A size in a shape rule: a number, or a formula of the model's open dimensions.
class Size {
 public:
  Size(int64_t number) : dim_{number, 0} {}  // NOLINT(google-explicit-constructor)
  Size(kiln_dim dim, kiln_plugin_rule* rule) : dim_(dim), rule_(rule) {}

  bool is_open() const { return dim_.formula != 0; }
  kiln_dim dim() const { return dim_; }

  friend Size operator+(Size a, Size b) { return combined(KILN_DIM_ADD, a, b); }
  friend Size operator-(Size a, Size b) { return combined(KILN_DIM_SUB, a, b); }
  friend Size operator*(Size a, Size b) { return combined(KILN_DIM_MUL, a, b); }
  /// Rounds down.
  friend Size operator/(Size a, Size b) { return combined(KILN_DIM_FLOOR_DIV, a, b); }
  friend Size min(Size a, Size b) { return combined(KILN_DIM_MIN, a, b); }
  friend Size max(Size a, Size b) { return combined(KILN_DIM_MAX, a, b); }

 private:
  static Size combined(kiln_dim_operation operation, Size a, Size b) {
    kiln_plugin_rule* rule = a.rule_ != nullptr ? a.rule_ : b.rule_;
    if (rule == nullptr) throw std::logic_error("one side of a formula must be a size that the rule gave");
    return {rule->combine(rule, operation, a.dim_, b.dim_), rule};
  }

  kiln_dim dim_;
  kiln_plugin_rule* rule_ = nullptr;
};

using Sizes = std::vector<Size>;

/// CUDA source to compile into the plan; see `kiln_plugin_kernel`.
struct Kernel {
  const char* source = nullptr;
  const char* entry = nullptr;
  Sizes grid, block;
  Sizes sizes{};
  std::vector<float> reals{};
  size_t shared_bytes = 0;
};

/// One that sets no output leaves the node to the built-in operator.
class Rule : public Node {
 public:
  explicit Rule(kiln_plugin_rule& rule) : Node(*rule.node), rule_(&rule) {}

  bool has_input(size_t input) const { return input < input_count() && rule_->inputs[input].rank >= 0; }
  kiln_dtype dtype(size_t input) const { return type_of(input).dtype; }
  Sizes shape(size_t input) const { return sizes_at(type_of(input).shape, type_of(input).rank); }
  /// The elements of a small integer input that follow from the model's input shapes; otherwise none.
  Sizes sizes_in(size_t input) const {
    const kiln_dim* dims = rule_->sizes(rule_, input);
    return sizes_at(dims, dims != nullptr ? count_of(input) : 0);
  }
  /// The elements of an input that is a constant of that type; otherwise none.
  template <class T>
  std::span<const T> constant(size_t input) const {
    const void* data = has_input(input) && dtype(input) == dtype_of<T> ? rule_->constant(rule_, input) : nullptr;
    return {static_cast<const T*>(data), data != nullptr ? count_of(input) : 0};
  }

  Size from_data(Size usual) { return {rule_->from_data(rule_, usual.dim()), rule_}; }
  void require_equal(Size a, Size b, const char* need) { rule_->require_equal(rule_, a.dim(), b.dim(), need); }
  void set_output(size_t output, kiln_dtype dtype, const Sizes& shape) {
    const std::vector<kiln_dim> dims = dims_of(shape);
    const kiln_plugin_type type{dtype, static_cast<int32_t>(dims.size()), dims.data()};
    rule_->set_output(rule_, output, &type);
  }
  void set_scratch(Size bytes) { rule_->set_scratch(rule_, bytes.dim()); }
  void set_kernel(const Kernel& kernel) {
    const std::vector<kiln_dim> sizes = dims_of(kernel.sizes);
    kiln_plugin_kernel given{
        sizeof given, kernel.source,       kernel.entry,       {}, {}, kernel.shared_bytes, sizes.data(),
        sizes.size(), kernel.reals.data(), kernel.reals.size()};
    for (size_t axis = 0; axis < 3; ++axis) {
      given.grid[axis] = (axis < kernel.grid.size() ? kernel.grid[axis] : 1).dim();
      given.block[axis] = (axis < kernel.block.size() ? kernel.block[axis] : 1).dim();
    }
    rule_->set_kernel(rule_, &given);
  }

 private:
  const kiln_plugin_type& type_of(size_t input) const {
    if (!has_input(input)) throw std::runtime_error("the node has no input " + std::to_string(input));
    return rule_->inputs[input];
  }
  size_t count_of(size_t input) const {
    size_t count = 1;
    for (const Size size : shape(input)) count *= size.dim().number;
    return count;
  }
  Sizes sizes_at(const kiln_dim* dims, size_t count) const {
    Sizes all;
    for (const kiln_dim dim : std::span(dims, count)) all.emplace_back(dim, rule_);
    return all;
  }
  static std::vector<kiln_dim> dims_of(const Sizes& sizes) {
    std::vector<kiln_dim> all(sizes.size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = sizes[i].dim();
    return all;
  }

  kiln_plugin_rule* rule_;
};

/// Dense and row-major, on the device of the call.
struct Tensor {
  kiln_dtype dtype = KILN_F32;
  std::span<const int64_t> shape;
  void* address = nullptr;

  int64_t count() const {
    int64_t total = 1;
    for (const int64_t size : shape) total *= size;
    return total;
  }
  template <class T>
  T* data() const {
    if (dtype != dtype_of<std::remove_const_t<T>>)
      throw std::runtime_error("a tensor has another type than it is read as");
    return static_cast<T*>(address);
  }
};

class Call : public Node {
 public:
  explicit Call(kiln_plugin_call& call) : Node(*call.node), call_(&call) {}

  Tensor input(size_t number) const { return tensor_at(number < input_count() ? call_->inputs + number : nullptr); }
  Tensor output(size_t number) const { return tensor_at(number < output_count() ? call_->outputs + number : nullptr); }
  /// For an output whose shape depends on data.
  Tensor allocate(size_t output, const std::vector<int64_t>& shape) {
    return tensor_at(call_->allocate(call_, output, shape.data(), shape.size()));
  }
  void* scratch() const { return call_->scratch; }
  /// A cudaStream_t.
  void* stream() const { return call_->stream; }

 private:
  static Tensor tensor_at(const kiln_plugin_tensor* tensor) {
    if (tensor == nullptr || tensor->rank < 0) throw std::runtime_error("the node has no such tensor");
    return {tensor->dtype, {tensor->shape, static_cast<size_t>(tensor->rank)}, tensor->data};
  }

  kiln_plugin_call* call_;
};

namespace detail {

template <class Work>
const char* error_of(const Work& work) noexcept {
  thread_local std::string error;
  try {
    work();
    return nullptr;
  } catch (const std::exception& thrown) {
    error = thrown.what();
  } catch (...) {
    error = "it threw an exception";
  }
  return error.c_str();
}

template <class T>
kiln_plugin described() {
  kiln_plugin plugin{};
  plugin.size = sizeof plugin;
  plugin.abi = KILN_PLUGIN_ABI;
  plugin.name = T::name;
  if constexpr (requires { T::domain; }) plugin.domain = T::domain;
  if constexpr (requires { T::version; }) plugin.version = T::version;
  if constexpr (requires { T::flags; }) plugin.flags = T::flags;
  if constexpr (requires(Rule& rule) { T::infer(rule); }) {
    plugin.infer = [](void*, kiln_plugin_rule* given) {
      Rule rule(*given);
      return error_of([&] { T::infer(rule); });
    };
  }
  plugin.create = [](void*, const kiln_plugin_node* node, int32_t, void** state) {
    return error_of([&] {
      if constexpr (!std::is_aggregate_v<T> && std::is_constructible_v<T, const Node&>) {
        *state = new T(Node(*node));
      } else {
        *state = new T();
      }
    });
  };
  plugin.destroy = [](void*, void* state) { delete static_cast<T*>(state); };
  if constexpr (requires(const T& op, Call& call) { op.run_cpu(call); }) {
    plugin.run_cpu = [](void*, kiln_plugin_call* given) {
      Call call(*given);
      return error_of([&] { static_cast<const T*>(given->state)->run_cpu(call); });
    };
  }
  if constexpr (requires(const T& op, Call& call) { op.run_cuda(call); }) {
    plugin.run_cuda = [](void*, kiln_plugin_call* given) {
      Call call(*given);
      return error_of([&] { static_cast<const T*>(given->state)->run_cuda(call); });
    };
  }
  return plugin;
}

template <class... Types>
const kiln_plugin* const* listed() {
  static const std::array<kiln_plugin, sizeof...(Types)> plugins{described<Types>()...};
  static const auto list = [] {
    std::array<const kiln_plugin*, sizeof...(Types) + 1> pointers{};
    for (size_t i = 0; i < plugins.size(); ++i) pointers[i] = &plugins[i];
    return pointers;
  }();
  return list.data();
}

}  // namespace detail

/// For all later builds and loads in this process.
template <class T>
void register_plugin() {
  const kiln_plugin plugin = detail::described<T>();
  if (kiln_register_plugin(&plugin) != KILN_OK) throw std::runtime_error(kiln_last_error());
}

}  // namespace kiln::plugin

/// Makes a shared library one for `--plugin`.
#define KILN_PLUGINS(...) \
  extern "C" const kiln_plugin* const* kiln_plugins(void) { return kiln::plugin::detail::listed<__VA_ARGS__>(); }

#endif
