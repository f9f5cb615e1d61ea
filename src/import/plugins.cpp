#include "import/plugins.h"

#include <algorithm>
#include <deque>
#include <exception>
#include <span>
#include <utility>

#include "graph/builder.h"
#include "plugin/instance.h"

namespace kiln {
namespace {

/// A rule may give outputs that its node leaves out, up to this many in all.
constexpr size_t most_unnamed_outputs = 1024;

/// One call of a shape rule.
class ShapeRule : public kiln_plugin_rule {
 public:
  ShapeRule(Foresight& foresight, PluginUse& use, const Values& values, size_t output_count)
      : kiln_plugin_rule{},
        foresight_(foresight),
        use_(use),
        values_(values),
        view_(use, foresight.graph().stamp, values.size(), output_count),
        outputs_(output_count) {
    for (const Value value : values) {
      types_.push_back(value
                           ? kiln_plugin_type{static_cast<kiln_dtype>(value.dtype()), value.rank(), lent(value.shape())}
                           : kiln_plugin_type{KILN_F32, -1, nullptr});
    }
    size = sizeof(kiln_plugin_rule);
    node = view_.get();
    inputs = types_.data();
    constant = entry<&ShapeRule::constant_of>;
    sizes = entry<&ShapeRule::sizes_of>;
    combine = entry<&ShapeRule::combined>;
    from_data = entry<&ShapeRule::new_size>;
    require_equal = entry<&ShapeRule::add_check>;
    set_output = entry<&ShapeRule::take_output>;
    set_scratch = entry<&ShapeRule::take_scratch>;
    set_kernel = entry<&ShapeRule::take_kernel>;
  }

  std::vector<std::optional<Type>> ask() && {
    const kiln_plugin& abi = use_.definition->abi;
    try {
      plugin::call_across(use_, [&] { return abi.infer(abi.user, this); });
      if (misuse_) std::rethrow_exception(misuse_);
    } catch (const Failure&) {
      if (!misuse_) throw;
      rethrow_misuse();
    }
    std::vector<std::optional<Type>> types;
    for (const std::optional<Output>& output : outputs_) {
      types.push_back(output ? std::optional(output->type) : std::nullopt);
      if (output) use_.usual.insert(use_.usual.end(), output->usual.begin(), output->usual.end());
    }
    return types;
  }

 private:
  struct Formula {
    Dim size;  ///< The usual one, if it is from data.
    bool is_from_data = false;
  };
  struct Output {
    Type type;
    Shape usual;
  };

  /// No exception may pass through the plugin, so the first waits until the rule has returned.
  template <auto method, class Result, class... Arguments>
  static Result entry(kiln_plugin_rule* rule, Arguments... arguments) {
    auto& self = *static_cast<ShapeRule*>(rule);
    try {
      return (self.*method)(arguments...);
    } catch (...) {
      if (!self.misuse_) self.misuse_ = std::current_exception();
      return Result();
    }
  }

  [[noreturn]] void rethrow_misuse() const {
    try {
      std::rethrow_exception(misuse_);
    } catch (const Failure& failure) {
      throw failure.within(strf("the shape rule of plugin \"{}\"", use_.title()));
    }
  }

  kiln_dim across(const Dim& dim) {
    if (dim.is_constant()) return {dim.value(), 0};
    const auto same = [&](const Formula& each) { return !each.is_from_data && each.size == dim; };
    const int64_t index = std::ranges::find_if(formulas_, same) - formulas_.begin();
    if (index == std::ssize(formulas_)) formulas_.push_back({dim});
    return {-1, index + 1};
  }

  const kiln_dim* lent(const Shape& shape) {
    std::vector<kiln_dim>& list = lists_.emplace_back();
    list.reserve(shape.size() + 1);  // Not even an empty list is null.
    for (const Dim& dim : shape) list.push_back(across(dim));
    return list.data();
  }

  Formula formula_of(kiln_dim dim) const {
    if (dim.formula < 0 || dim.formula > std::ssize(formulas_)) fail("it uses a size that is not of this node");
    return dim.formula == 0 ? Formula{dim.number} : formulas_[dim.formula - 1];
  }

  Dim dim_of(kiln_dim dim) const {
    const Formula formula = formula_of(dim);
    if (formula.is_from_data) fail("a size that depends on data can only be an axis of an output, as it is");
    return formula.size;
  }

  Shape shape_of(const kiln_dim* dims, size_t count) const {
    Shape shape;
    for (const kiln_dim dim : std::span(dims, count)) shape.push_back(dim_of(dim));
    return shape;
  }

  Value input_at(size_t input) const { return input < values_.size() ? values_[input] : Value(); }

  const void* constant_of(size_t input) {
    const Value value = input_at(input);
    if (!value) return nullptr;
    const std::optional<Tensor> known = value.constant() != nullptr ? *value.constant() : foresight_.constant(value);
    return known ? constants_.emplace_back(known->aligned()).bytes().data.get() : nullptr;
  }

  const kiln_dim* sizes_of(size_t input) {
    const Value value = input_at(input);
    const bool small = value && is_integer(value.dtype()) && is_followed(value);
    const auto known = small ? foresight_.elements(value) : std::nullopt;
    return known ? lent(numerators_of(*known)) : nullptr;
  }

  kiln_dim combined(kiln_dim_operation operation, kiln_dim left, kiln_dim right) {
    const Dim a = dim_of(left);
    const Dim b = dim_of(right);
    switch (operation) {
      case KILN_DIM_ADD: return across(a + b);
      case KILN_DIM_SUB: return across(a - b);
      case KILN_DIM_MUL: return across(a * b);
      case KILN_DIM_FLOOR_DIV: return across(floor_div(a, b));
      case KILN_DIM_MIN: return across(min(a, b));
      case KILN_DIM_MAX: return across(max(a, b));
      default: fail("{} is no kiln_dim_operation", operation);
    }
  }

  kiln_dim new_size(kiln_dim usual) {
    formulas_.push_back({dim_of(usual), true});
    return {-1, std::ssize(formulas_)};
  }

  void add_check(kiln_dim a, kiln_dim b, const char* need) {
    foresight_.graph().require(Check::Relation::equal, dim_of(a), dim_of(b),
                               need != nullptr ? need : "two sizes must agree");
  }

  void take_output(size_t number, const kiln_plugin_type* type) {
    if (number >= std::max(outputs_.size(), most_unnamed_outputs)) fail("there is no output {}", number);
    if (type == nullptr || type->dtype < KILN_BOOL || type->dtype > KILN_F64 || type->rank < 0 ||
        std::cmp_greater(type->rank, most_axes) || (type->rank > 0 && type->shape == nullptr)) {
      fail("output {} needs a kiln_dtype, and from 0 to {} axes", number, most_axes);
    }
    Output output{{static_cast<DType>(type->dtype), {}}, {}};
    for (const kiln_dim dim : std::span(type->shape, type->rank)) {
      const Formula formula = formula_of(dim);
      if (formula.size.is_constant() && formula.size.value() < 0) {
        fail("output {} has a size of {}", number, formula.size.value());
      }
      output.type.shape.push_back(formula.is_from_data ? PluginUse::from_data : formula.size);
      if (formula.is_from_data) output.usual.push_back(formula.size);
    }
    outputs_.resize(std::max(outputs_.size(), number + 1));
    outputs_[number] = std::move(output);
  }

  void take_scratch(kiln_dim bytes) { use_.scratch_bytes = dim_of(bytes); }

  void take_kernel(const kiln_plugin_kernel* kernel) {
    if (kernel == nullptr || kernel->size < sizeof *kernel || kernel->source == nullptr || *kernel->source == 0 ||
        kernel->entry == nullptr) {
      fail("a kernel needs its `size`, its source and its entry");
    }
    use_.source = kernel->source;
    use_.entry = kernel->entry;
    use_.grid = shape_of(kernel->grid, 3);
    use_.block = shape_of(kernel->block, 3);
    use_.sizes = shape_of(kernel->sizes, kernel->size_count);
    use_.shared_bytes = static_cast<int64_t>(kernel->shared_bytes);
    use_.reals = Tensor::of_reals(DType::f32, {static_cast<int64_t>(kernel->real_count)},
                                  {kernel->reals, kernel->reals + kernel->real_count});
  }

  Foresight& foresight_;
  PluginUse& use_;
  const Values& values_;
  plugin::NodeView view_;
  std::vector<kiln_plugin_type> types_;
  std::vector<Formula> formulas_;
  std::deque<std::vector<kiln_dim>> lists_;
  std::vector<Tensor> constants_;
  std::vector<std::optional<Output>> outputs_;
  std::exception_ptr misuse_;
};

Values with_four_axes_in(const Ints& order, Values values) {
  for (Value& value : values) {
    if (value && value.rank() == 4) value = transpose(value, order);
  }
  return values;
}

}  // namespace

PluginUse use_of(std::shared_ptr<const PluginDefinition> definition) {
  const kiln_plugin& abi = definition->abi;
  PluginUse use{definition->domain, definition->name, abi.version};
  use.on_gpu = abi.run_cuda != nullptr;
  use.in_stage = use.on_gpu && (abi.flags & KILN_PLUGIN_NO_CAPTURE) == 0;
  use.takes_half = (abi.flags & KILN_PLUGIN_HALF) != 0;
  use.definition = std::move(definition);
  return use;
}

std::vector<std::optional<Type>> ask_shape_rule(Foresight& foresight, PluginUse& use, const Values& inputs,
                                                size_t output_count) {
  if (use.definition->abi.infer != nullptr) return ShapeRule(foresight, use, inputs, output_count).ask();
  if (inputs.empty() || !inputs[0]) fail("plugin \"{}\" needs a shape rule, or a first input to follow", use.title());
  return std::vector<std::optional<Type>>(output_count, inputs[0].type());
}

size_t first_usual_size(const PluginUse& use, int64_t output) {
  size_t place = 0;
  for (int64_t i = 0; i < output; ++i) place += std::ranges::count(use.outputs[i].shape, PluginUse::from_data);
  return place;
}

Values add_plugin(Foresight& foresight, PluginUse use, const Values& inputs) {
  Values operands;
  use.gaps.clear();
  for (int64_t i = 0; i < std::ssize(inputs); ++i) inputs[i] ? operands.push_back(inputs[i]) : use.gaps.push_back(i);
  const size_t measured = first_usual_size(use, std::ssize(use.outputs));
  use.usual.resize(measured, 1);
  if (!use.source.empty()) {
    if (measured > 0) fail("plugin \"{}\" is CUDA source, so its shapes cannot depend on data", use.title());
    use.on_gpu = use.in_stage = true;
  }
  use.in_stage = use.in_stage && measured == 0;
  use.takes_half = use.takes_half && use.source.empty();

  Graph& graph = foresight.graph();
  const auto shared = std::make_shared<const PluginUse>(std::move(use));
  const Value node = graph.add(Plugin{shared}, std::move(operands));
  Values results;
  for (const Type& type : shared->outputs) {
    Result result{std::ssize(results), type, {}};
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] != PluginUse::from_data) continue;
      result.type.shape[axis] = foresight.new_symbol(any_count);
      result.measured.push_back(axis);
    }
    results.push_back(graph.add(std::move(result), {node}));
  }
  return results;
}

Values import_plugin(Foresight& foresight, PluginUse use, const Values& inputs, size_t output_count) {
  const bool turns = (use.definition->abi.flags & KILN_PLUGIN_CHANNELS_LAST) != 0;
  const Values seen = turns ? with_four_axes_in({0, 2, 3, 1}, inputs) : inputs;
  const size_t checks = foresight.graph().checks.size();
  const std::vector<std::optional<Type>> types = ask_shape_rule(foresight, use, seen, output_count);
  if (std::ranges::none_of(types, &std::optional<Type>::has_value)) {
    foresight.graph().checks.resize(checks);
    return {};
  }
  for (const std::optional<Type>& type : types) {
    if (!type) {
      fail("the shape rule of plugin \"{}\" gives no shape for output {} of {}", use.title(), use.outputs.size(),
           types.size());
    }
    use.outputs.push_back(*type);
  }
  const Values results = add_plugin(foresight, std::move(use), seen);
  return turns ? with_four_axes_in({0, 3, 1, 2}, results) : results;
}

}  // namespace kiln
