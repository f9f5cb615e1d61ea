// One pass in the graph's order gives every value a view. Wherever a layout or a type does not suit, it simply copies;
// `remove_copies` then takes out the copies that can be done without.
#include "optimize/lower.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "core/error.h"
#include "graph/plugin_use.h"
#include "optimize/lowering/copies.h"
#include "optimize/lowering/layouts.h"
#include "optimize/lowering/ranges.h"

namespace kiln {
namespace lowering {
namespace {

/// Each costs a kernel registers and arguments.
constexpr size_t most_fused_extras = 8;
/// A long chain of Maps would otherwise become one expression, which takes quadratic time to build and to compile.
constexpr size_t most_fused_steps = 128;
/// A smaller constant of an epilogue, such as a bias, costs nothing to keep exact.
constexpr int64_t fewest_halved_elements = 1 << 16;

/// How many nodes and outputs read each value, not counting nodes that no output needs.
std::vector<int> count_users(const Graph& graph) {
  std::vector<int> users(graph.nodes().size());
  for (const Output& output : graph.outputs) ++users[output.value.id()];
  std::vector<size_t> counted_for(users.size());
  for (size_t id = users.size(); id-- > 0;) {
    if (users[id] == 0) continue;
    for (const Value input : graph.nodes()[id].inputs) {
      if (std::exchange(counted_for[input.id()], id) != id) ++users[input.id()];
    }
  }
  return users;
}

/// The last node that reads each value. An output is read after all of them.
std::vector<int> last_users(const Graph& graph) {
  std::vector<int> last(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) last[input.id()] = node.id;
  }
  for (const Output& output : graph.outputs) last[output.value.id()] = static_cast<int>(last.size());
  return last;
}

class Lowering {
 public:
  Lowering(const Graph& graph, const LowerOptions& options, PortStorage& border)
      : graph_(graph),
        options_(options),
        border_(border),
        users_(count_users(graph)),
        wide_(stored_as(options.precision) != DType::f32 ? outside_half_range(graph, border.inputs, border.outputs)
                                                         : std::vector<bool>(graph.nodes().size(), true)),
        values_(graph.nodes().size()) {}

  Schedule run() && {
    const std::vector<int> last = last_users(graph_);
    schedule_.buffers.reserve(graph_.nodes().size() + graph_.outputs.size());
    for (const Node& node : graph_.nodes()) {
      const Value value = graph_.value(node.id);
      if (users_[node.id] > 0 || value.as<Input>() != nullptr) {
        values_[node.id] = std::make_unique<Placed>(place(value));
        note_holding(value);
      }
      for (const Value input : node.inputs) {
        if (last[input.id()] == node.id) values_[input.id()].reset();
      }
    }
    for (const auto& [name, value] : graph_.outputs) {
      const View& view = view_of(value);
      std::optional<Storage>& storage = border_.outputs[schedule_.outputs.size()];
      if (!storage) storage = {view.dtype, order_of(view)};
      storage->wide = wide_[value.id()];
      add_copy(value, view, add_port(schedule_.outputs, Buffer::Role::output, name, value.type(), *storage));
    }
    schedule_.groups.reserve(groups_.size());
    for (std::unique_ptr<Group>& slot : groups_) {
      const std::unique_ptr<Group> group = std::move(slot);
      if (!group) continue;
      for (std::vector<View>* views : {&group->operands, &group->extras}) {
        for (View& view : *views) view.constant = view.constant && has_fixed_elements(view);
      }
      schedule_.groups.push_back(std::move(*group));
    }
    remove_copies(schedule_);
    remove_unused(schedule_);
    return std::move(schedule_);
  }

 private:
  struct Placed {
    View view;
    /// The group that writes the whole buffer, as long as nothing but this value leads to that buffer.
    std::optional<size_t> producer;
    /// The group that writes it, unless one of its holdings has these elements already.
    std::optional<size_t> unnamed_in;
  };

  /// A group's result is known by its own names, or else by those of the first views of it that have any.
  void note_holding(Value value) {
    Placed& placed = *values_[value.id()];
    const std::vector<Value>& inputs = value.node().inputs;
    const bool is_view = value.as<Identity>() != nullptr || value.as<Reindex>() != nullptr ||
                         (value.as<Reshape>() != nullptr && placed.view.buffer == view_of(inputs[0]).buffer);
    placed.unnamed_in = is_view ? values_[inputs[0].id()]->unnamed_in : placed.producer;
    if (!placed.unnamed_in || value.node().names.empty()) return;
    Group& group = *groups_[*std::exchange(placed.unnamed_in, std::nullopt)];
    group.holdings.push_back({value.node().names, {}, value.node().numerics.step});
    if (placed.view != group.output) group.holdings.back().views = {group.output, placed.view};
  }

  Placed place(Value value) {
    if (const auto* input = value.as<Input>()) {
      const Storage& storage = border_.inputs[schedule_.inputs.size()];
      return {add_port(schedule_.inputs, Buffer::Role::input, input->tensor, input->type, storage)};
    }
    if (const Tensor* tensor = value.constant()) {
      View view = add_buffer(value.dtype(), value.shape(), row_major(value.rank()), Buffer::Role::constant);
      schedule_.buffers.back().constant = *tensor;
      view.constant = true;
      return {view};
    }
    if (value.as<Identity>() != nullptr) return {view_of(value.input(0)), sole_producer(value.input(0))};
    if (const auto* op = value.as<Reindex>()) {
      return {reindexed(view_of(value.input(0)), *op), sole_producer(value.input(0))};
    }
    if (value.as<Stretch>() != nullptr) return {stretched(view_of(value.input(0)), value.shape())};
    if (value.as<Reshape>() != nullptr) return place_reshape(value);
    if (const auto* op = value.as<Concat>()) return {place_concat(value, op->axis)};
    if (const auto* op = value.as<Sizes>()) return {place_sizes(value, *op)};
    if (const auto* op = value.as<Map>()) return place_map(value, op->expr);
    if (const auto* op = value.as<Plugin>()) return place_plugin(value, *op->use);
    if (const auto* op = value.as<Result>()) {
      const Group& plugin = *groups_[*values_[value.input(0).id()]->producer];
      return {op->index == 0 ? plugin.output : plugin.more_outputs[op->index - 1]};
    }
    return place_operator(value);
  }

  /// No Map can join it, since its Results have no producer.
  Placed place_plugin(Value value, const PluginUse& use) {
    const std::vector<Value>& inputs = value.node().inputs;
    const bool halved = use.takes_half && options_.precision == Precision::fp16 && !wide_[value.id()] &&
                        std::ranges::none_of(inputs, [&](Value x) { return storage_of(x) == DType::f32; });
    const auto stored = [&](DType dtype) { return halved && dtype == DType::f32 ? DType::f16 : dtype; };
    Group group{value.node().op, {}, Expr::identity(use.outputs[0].dtype)};
    for (const Value input : inputs) {
      const View view = constant_as(view_of(input), stored(input.dtype()));
      const bool suits = view.dtype == stored(input.dtype()) && is_plain(view);
      group.operands.push_back(suits ? view : converted(input, view, stored(input.dtype()), row_major(view.rank())));
    }
    for (const Type& type : use.outputs) {
      group.more_outputs.push_back(add_buffer(stored(type.dtype), type.shape, row_major(type.rank())));
    }
    group.output = group.more_outputs[0];
    group.more_outputs.erase(group.more_outputs.begin());
    return {{}, add_group(value, std::move(group))};
  }

  Placed place_reshape(Value value) {
    const Value source = value.input(0);
    if (std::optional<View> view = reshaped(view_of(source), value.shape())) return {*view, sole_producer(source)};
    View view = add_buffer(storage_of(value), source.shape(), row_major(source.rank()));
    const size_t copy = add_copy(value, view_of(source), view);
    view.shape = value.shape();
    view.strides = kiln::dense_strides(view.shape);
    return {view, copy};
  }

  View place_concat(Value value, int64_t axis) {
    std::vector<View> parts;
    for (const Value input : value.node().inputs) {
      View part = view_of(input);
      for (int other = 0; other < part.rank(); ++other) {
        if (other != axis) part.shape[other] = value.dim(other);
      }
      // Pieces of a split that come together again are one part.
      View* last = parts.empty() ? nullptr : &parts.back();
      if (last != nullptr && last->buffer == part.buffer && last->strides == part.strides &&
          last->offset + last->shape[axis] * last->strides[axis] == part.offset) {
        last->shape[axis] += part.shape[axis];
      } else {
        parts.push_back(std::move(part));
      }
    }
    View whole = add_buffer(storage_of(value), value.shape(), order_written(value.node().op, parts, value.rank()));
    View slot = whole;
    for (const View& part : parts) {
      slot.shape = part.shape;
      add_copy(value, part, slot);
      slot.offset += part.shape[axis] * whole.strides[axis];
    }
    return whole;
  }

  View place_sizes(Value value, const Sizes& op) {
    View whole = add_buffer(op.dtype, value.shape(), row_major(value.rank()));
    Expr narrow;
    narrow.cast(narrow.input(0, DType::i64), op.dtype);
    for (int64_t i = 0; i < std::ssize(op.values); ++i) {
      add_group(value, {Iota{1, op.values[i]}, {}, narrow, {}, {whole.buffer, op.dtype, {1}, {1}, i}});
    }
    return whole;
  }

  Placed place_map(Value value, const Expr& expr) {
    // The distinct values that the expression reads, and which of them each of its inputs is.
    std::vector<Value> sources;
    std::vector<size_t> source_of;
    for (const Value input : value.node().inputs) {
      const auto found = std::ranges::find(sources, input);
      const bool used = expr.uses_input(static_cast<int>(source_of.size()));
      source_of.push_back(used ? found - sources.begin() : 0);
      if (used && found == sources.end()) sources.push_back(input);
    }
    if (sources.empty()) sources.push_back(value.input(0));
    std::vector<View> views;
    for (const Value source : sources) {
      const Tensor& constant = schedule_.buffers[view_of(source).buffer].constant;
      const bool halve = constant.count() >= fewest_halved_elements;
      views.push_back(
          broadcast(halve ? constant_as(view_of(source), storage_of(source)) : view_of(source), value.shape()));
    }

    // Appends the expression to a group that gives `sources[main]`. The others become extras.
    const auto append = [&](Group& group, size_t main, const std::vector<View>& extras) {
      const int result = static_cast<int>(group.epilogue.steps().size()) - 1;
      std::vector<int> steps;
      for (size_t i = 0; i < sources.size(); ++i) {
        if (i != main) group.extras.push_back(extras[i]);
        const int number = static_cast<int>(group.extras.size());
        steps.push_back(i == main ? result : group.epilogue.input(number, sources[i].dtype()));
      }
      std::vector<int> arguments;
      arguments.reserve(source_of.size());
      for (const size_t source : source_of) arguments.push_back(steps[source]);
      group.epilogue = group.epilogue.rooted_at(group.epilogue.inline_call(expr, arguments));
    };

    for (const auto& [producer, main] : hosts_for(sources, views)) {
      if (!options_.fuses || stays_apart(sources[main], value)) continue;
      std::unique_ptr<Group>& host = groups_[producer];
      const std::optional<std::vector<View>> extras = host ? seen_from(*host, views[main], views) : std::nullopt;
      if (!extras || host->epilogue.steps().size() + expr.steps().size() > most_fused_steps) continue;
      Group group = std::move(*std::exchange(host, nullptr));
      group.holdings.clear();
      append(group, main, *extras);
      View view = views[main];
      view.dtype = group.output.dtype = schedule_.buffers[view.buffer].dtype = storage_of(value);
      return {view, add_group(value, std::move(group))};
    }

    const View output = add_buffer(storage_of(value), value.shape(), order_written(Identity{}, views, value.rank()));
    Group group{Identity{}, {views[0]}, Expr::identity(sources[0].dtype()), {}, output};
    append(group, 0, views);
    return {output, add_group(value, std::move(group))};
  }

  /// A kernel that stores FP16 may round to that before its epilogue.
  bool stays_apart(Value source, Value map) const {
    return is_kept(source) && size_of(storage_of(map)) < size_of(storage_of(source)) && is_floating(map.dtype());
  }

  /// The groups that a Map could join, each with the source that it gives: products first, then the latest.
  std::vector<std::pair<size_t, size_t>> hosts_for(const std::vector<Value>& sources,
                                                   const std::vector<View>& views) const {
    std::vector<std::pair<size_t, size_t>> hosts;
    for (size_t i = 0; i < sources.size(); ++i) {
      const std::optional<size_t> producer = sole_producer(sources[i]);
      if (producer && covers(views[i], schedule_.buffers[views[i].buffer].elements)) hosts.emplace_back(*producer, i);
    }
    std::ranges::sort(hosts, std::greater<>(), [&](const auto& host) {
      const std::unique_ptr<Group>& group = groups_[host.first];
      return std::pair(group && is_product(group->op), host.first);
    });
    return hosts;
  }

  /// A Map's operands in the index space of the group whose result it sees as `result`.
  static std::optional<std::vector<View>> seen_from(const Group& host, const View& result,
                                                    const std::vector<View>& views) {
    if (host.extras.size() + views.size() - 1 > most_fused_extras) return std::nullopt;
    std::vector<View> seen;
    for (const View& view : views) {
      std::optional<View> moved = relocated(host.output, result, view);
      if (!moved) return std::nullopt;
      seen.push_back(std::move(*moved));
    }
    return seen;
  }

  Placed place_operator(Value value) {
    const Op& op = value.node().op;
    const std::vector<Value>& inputs = value.node().inputs;
    // The factors of a product share one type: FP32 if any of them needs it.
    const size_t factors = is_product(op) ? std::min<size_t>(inputs.size(), 3) : 0;
    bool wide = value.node().numerics.computes_in_fp32();
    for (size_t i = 0; i < factors; ++i) wide = wide || wide_[inputs[i].id()];

    std::vector<View> operands;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const DType stored = wide && i < factors ? inputs[i].dtype() : storage_of(inputs[i]);
      View view = constant_as(view_of(inputs[i]), stored);
      const std::optional<Order> order = order_wanted(op, i, view);
      if (order || (i < factors && view.dtype != stored && !reads_as_it_lies(op, i, view))) {
        view = converted(inputs[i], view, stored, order.value_or(order_of(view)));
      }
      operands.push_back(std::move(view));
    }
    spell_out_broadcasts(value, operands);
    const View output = add_buffer(storage_of(value), value.shape(), order_written(op, operands, value.rank()));
    return {output, add_group(value, {op, std::move(operands), Expr::identity(value.dtype()), {}, output})};
  }

  static void spell_out_broadcasts(Value value, std::vector<View>& operands) {
    if (value.as<MatMul>() != nullptr) {
      for (View& operand : operands) {
        Shape shape = operand.shape;
        std::copy(value.shape().begin(), value.shape().end() - 2, shape.begin());
        operand = broadcast(operand, shape);
      }
    } else if (value.as<Attention>() != nullptr && operands.size() == 4) {
      operands[3] = broadcast(operands[3], {value.dim(0), value.dim(1), value.dim(2), operands[1].shape[2]});
    }
  }

  /// A dense copy, which all who want the same share.
  View converted(Value value, const View& view, DType dtype, const Order& order) {
    const auto [entry, fresh] = conversions_.try_emplace({value.id(), dtype, order});
    if (fresh) {
      entry->second = add_buffer(dtype, view.shape, order);
      add_copy(value, view, entry->second);
    }
    return entry->second;
  }

  /// A view of a constant changes its type at load. Any other is returned as it is.
  View constant_as(View view, DType dtype) {
    if (!view.constant || view.dtype == dtype) return view;
    const auto [entry, fresh] = halved_.try_emplace(view.buffer, static_cast<int>(schedule_.buffers.size()));
    if (fresh) {
      Buffer twin = schedule_.buffers[view.buffer];
      twin.dtype = dtype;
      schedule_.buffers.push_back(std::move(twin));
    }
    view.buffer = entry->second;
    view.dtype = dtype;
    return view;
  }

  View add_buffer(DType dtype, const Shape& shape, const Order& order, Buffer::Role role = Buffer::Role::activation) {
    schedule_.buffers.push_back({role, dtype, product(shape), {}});
    return {static_cast<int>(schedule_.buffers.size()) - 1, dtype, shape, dense_strides(shape, order)};
  }

  View add_port(std::vector<Port>& ports, Buffer::Role role, const std::string& name, const Type& type,
                const Storage& storage) {
    View view = add_buffer(storage.dtype, type.shape, storage.order, role);
    ports.push_back({name, storage.stored(type), view.buffer});
    return view;
  }

  size_t add_group(Value value, Group group) {
    // An epilogue is computed in FP32 anyway, so a Map that joins a group leaves its precision alone.
    if (value.as<Map>() == nullptr || std::holds_alternative<Identity>(group.op)) {
      group.precision = value.node().numerics.computes_in_fp32() ? Precision::fp32 : options_.precision;
    }
    group.origin = merged(group.origin, value.node().origin);
    groups_.push_back(std::make_unique<Group>(std::move(group)));
    return groups_.size() - 1;
  }

  size_t add_copy(Value value, const View& from, const View& to) {
    return add_group(value, {Identity{}, {from}, Expr::identity(value.dtype()), {}, to});
  }

  const View& view_of(Value value) const { return values_[value.id()]->view; }
  std::optional<size_t> sole_producer(Value value) const {
    return users_[value.id()] == 1 ? values_[value.id()]->producer : std::nullopt;
  }
  DType storage_of(Value value) const {
    return value.dtype() == DType::f32 && !wide_[value.id()] ? stored_as(options_.precision) : value.dtype();
  }

  const Graph& graph_;
  LowerOptions options_;
  PortStorage& border_;
  std::vector<int> users_;
  std::vector<bool> wide_;                       ///< Whether an FP32 value is stored as such.
  std::vector<std::unique_ptr<Placed>> values_;  ///< Until their last use.
  std::vector<std::unique_ptr<Group>> groups_;   ///< A group that takes in a Map leaves a gap, and moves to the end.
  std::map<std::tuple<int, DType, Order>, View> conversions_;
  std::map<int, int> halved_;  ///< The FP16 twin of a constant's buffer.
  Schedule schedule_;
};

}  // namespace
}  // namespace lowering

Type Storage::stored(const Type& type) const {
  Type result{dtype, {}};
  for (const int axis : order) result.shape.push_back(type.shape[axis]);
  return result;
}

Storage port_storage(const Type& type, const LowerOptions& options) {
  const bool turned = options.channels_last_io && type.rank() == 4;
  return {options.half_io && type.dtype == DType::f32 ? DType::f16 : type.dtype,
          turned ? lowering::channels_last(4) : lowering::row_major(type.rank())};
}

Schedule lower(const Graph& graph, const LowerOptions& options) {
  PortStorage border;
  for (const Value input : graph.inputs()) border.inputs.push_back(port_storage(input.type(), options));
  for (const Output& output : graph.outputs) border.outputs.emplace_back(port_storage(output.value.type(), options));
  return lower(graph, options, border);
}

Schedule lower(const Graph& graph, const LowerOptions& options, PortStorage& border) {
  return lowering::Lowering(graph, options, border).run();
}

bool is_copy(const Group& group) { return std::holds_alternative<Identity>(group.op) && group.epilogue.is_identity(); }

}  // namespace kiln
