#include <algorithm>
#include <optional>
#include <utility>

#include "core/error.h"
#include "graph/plugin_use.h"
#include "plan/container.h"
#include "plan/kept_model.h"
#include "plan/plan.h"
#include "plan/rules.h"
#include "plan/schema_generated.h"

namespace kiln {
namespace {

using stored::DimKind;

template <class List>
const auto& entry(const List& list, uint64_t number) {
  if (number >= list.size()) fail_damaged("it refers to something that it does not hold");
  return list[number];
}

template <class Enum>
Enum enum_up_to(Enum last, int64_t number, std::string_view what) {
  if (number < 0 || number > static_cast<int64_t>(last)) fail_newer(strf("{} {} is unknown", what, number));
  return static_cast<Enum>(number);
}

DType dtype_numbered(int64_t number) { return enum_up_to(DType::f64, number, "element type"); }

template <size_t first = 0>
Op op_named(std::string_view name) {
  if constexpr (first == std::variant_size_v<Op>) {
    fail_newer(strf("operator \"{}\" is unknown", name));
  } else {
    using T = std::variant_alternative_t<first, Op>;
    return name == T::name ? Op(T{}) : op_named<first + 1>(name);
  }
}

Fn known_fn(std::string_view name) {
  try {
    return fn_named(name);
  } catch (const Failure& failure) {
    fail_newer(failure.what());
  }
}

/// Runs what can fail only if the metadata makes no sense, although its checksum is right.
template <class Work>
auto sensibly(Work work) {
  try {
    return work();
  } catch (const Failure& failure) {
    if (failure.fault() == Fault::machine) throw;
    fail_damaged(failure.what());
  }
}

/// FlatBuffers' verifier lets a list of 64-bit numbers start at any multiple of 4.
void check_alignment(const flatbuffers::Vector<int64_t>* list) {
  if (flatbuffers::VectorLength(list) > 0 && reinterpret_cast<uintptr_t>(list->Data()) % alignof(int64_t) != 0)
    fail_damaged("a list of numbers is out of place");
}

template <class Table>
void check_alignment(const Table* table) {
  const auto check_each = [](const auto* list) {
    for (size_t i = 0; i < flatbuffers::VectorLength(list); ++i) check_alignment(list->Get(i));
  };
  if constexpr (std::same_as<Table, stored::Node>) {
    check_each(table->attributes());
  } else if constexpr (std::same_as<Table, stored::Attribute>) {
    check_alignment(table->integers());
    check_each(table->items());
  } else if constexpr (std::same_as<Table, stored::Model>) {
    check_each(table->shapes());
  } else if constexpr (std::same_as<Table, stored::FixedShape>) {
    check_alignment(table->sizes());
  }
}

template <class Table>
std::unique_ptr<typename Table::NativeTableType> unpacked(const Table* table) {
  check_alignment(table);
  return std::unique_ptr<typename Table::NativeTableType>(table->UnPack());
}

/// The first `most` tables, unpacked one at a time: all at once, a large graph would take several times its room.
template <class Table>
class EachOf {
 public:
  using List = flatbuffers::Vector<flatbuffers::Offset<Table>>;
  struct Place {
    const List* list = nullptr;
    flatbuffers::uoffset_t at = 0;

    auto operator*() const { return unpacked(list->Get(at)); }
    void operator++() { ++at; }
    bool operator==(const Place&) const = default;
  };

  explicit EachOf(const flatbuffers::Vector<flatbuffers::Offset<Table>>* list, size_t most = SIZE_MAX)
      : end_{list, static_cast<flatbuffers::uoffset_t>(std::min(flatbuffers::VectorLength(list), most))} {}
  Place begin() const { return {end_.list}; }
  Place end() const { return end_; }

 private:
  Place end_;
};

class Reader {
 public:
  explicit Reader(const PlanParts& parts) : data_(parts.data) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(parts.metadata.data.get());
    const size_t size = parts.metadata.size;
    if (size >= FLATBUFFERS_MAX_BUFFER_SIZE) fail_damaged("its description of the network is too long");
    constexpr flatbuffers::uoffset_t deepest = 16;
    flatbuffers::Verifier verifier(bytes, size, deepest, static_cast<flatbuffers::uoffset_t>(size));
    if (!stored::VerifyPlanBuffer(verifier)) fail_damaged("its description of the network is malformed");
    plan_ = stored::GetPlan(bytes);

    for (const auto& dim : EachOf(plan_->dims())) dims_.push_back(dim_of(*dim));
    for (const auto& from : EachOf(plan_->sources())) {
      sources_.push_back(std::make_shared<SourceNode>(SourceNode{from->name, from->op, from->position}));
    }
    for (size_t i = 0; i < flatbuffers::VectorLength(plan_->bodies()); ++i) {
      const stored::Body& body = *plan_->bodies()->Get(i);
      deepest_inside_ = 0;
      std::shared_ptr<Graph> graph = graph_of(body, flatbuffers::VectorLength(body.nodes()));
      if (deepest_inside_ >= deepest_nesting) fail_damaged("its loops and branches are nested too deeply");
      bodies_.push_back({std::move(graph), deepest_inside_ + 1});
    }
  }

  PlanData read(const std::string& name) {
    std::optional<Question> question = final_question();
    const std::shared_ptr<Graph> graph =
        graph_of(*plan_, flatbuffers::VectorLength(plan_->nodes()) - (question ? 1 : 0));
    sensibly([&] { check_scopes(*graph); });
    PlanData plan{graph, options()};
    if (question) {
      if (plan_->model() == nullptr || graph->outputs.size() != 1)
        fail_damaged("its question lacks a model or an answer");
      graph->question = std::move(question);
      plan.model = model(*unpacked(plan_->model()), name);
    }
    for (const auto& item : EachOf(plan_->metadata())) plan.metadata[item->key] = item->value;
    for (const auto& from : EachOf(plan_->tunings())) plan.tunings.push_back(tuning(*from));
    return plan;
  }

 private:
  struct ReadBody {
    std::shared_ptr<const Graph> graph;  ///< Null once a node has taken it.
    int depth = 0;
  };

  std::optional<Question> final_question() const {
    if (flatbuffers::VectorLength(plan_->nodes()) == 0) return std::nullopt;
    const stored::NodeT node = std::move(*unpacked(plan_->nodes()->Get(plan_->nodes()->size() - 1)));
    if (node.op != question_node) return std::nullopt;
    const stored::AttributeT& attribute = *entry(node.attributes, 0);
    Question question{attribute.text};
    for (const std::string& name : node.names) {
      question.outputs.emplace_back(name, dtype_numbered(entry(attribute.integers, question.outputs.size())));
    }
    return question;
  }

  std::shared_ptr<const KeptModel> model(const stored::ModelT& from, const std::string& name) const {
    KeptModel model{.source = {section(from.data.get()), name}, .question_digest = from.question_digest};
    model.source.external_data = std::make_shared<std::map<std::string, Blob>>();
    for (const auto& file : from.files) (*model.source.external_data)[file->location] = section(file->data.get());
    for (const auto& shape : from.shapes) model.options.shapes[shape->input] = shape->sizes;
    for (const auto& range : from.ranges) model.options.dims[range->name] = {range->least, range->greatest};
    model.options.outputs = from.outputs;
    for (const auto& constant : from.constants) model.options.constants[constant->key] = constant->value;
    return std::make_shared<const KeptModel>(std::move(model));
  }

  /// `table` is the plan or a body.
  template <class Table>
  std::shared_ptr<Graph> graph_of(const Table& table, size_t node_count) {
    auto graph = std::make_shared<Graph>();
    // Before the nodes, whose shape rules would record some of the same checks again.
    for (const auto& check : EachOf(table.checks())) {
      graph->checks.push_back({enum_up_to(Check::Relation::at_most, check->relation, "relation"),
                               entry(dims_, check->left), entry(dims_, check->right), check->need,
                               origin(check->origin)});
    }
    std::vector<Value> values;
    for (const auto& node : EachOf(table.nodes(), node_count)) {
      std::vector<Value> inputs;
      for (const uint32_t input : node->inputs) inputs.push_back(entry(values, input));
      graph->stamp = origin(node->origin);
      Op op = op_of(*node);
      values.push_back(sensibly([&] { return graph->add(std::move(op), std::move(inputs)); }));
      values.back().node().names = node->names;
      values.back().node().numerics = {
          enum_up_to(Numerics::Keep::pinned, node->keep, "reason for FP32"), node->least, node->greatest,
          enum_up_to(Numerics::Int8::slower, node->int8_choice, "choice of INT8"), node->step};
    }
    graph->stamp.clear();
    for (const auto& output : EachOf(table.outputs()))
      graph->outputs.push_back({output->name, entry(values, output->node)});
    return graph;
  }

  /// An attribute that the plan lacks is younger than the plan, and keeps its default.
  Op op_of(const stored::NodeT& node) {
    Op op = op_named(node.op);
    std::visit([&](auto& each) { load_fields(node.attributes, node.op, each); }, op);
    return op;
  }

  template <class T>
  void load_fields(const std::vector<std::unique_ptr<stored::AttributeT>>& attributes, std::string_view op, T& whole) {
    for (const auto& attribute : attributes) {
      bool known = false;
      T::fields(whole, [&](std::string_view name, auto& field) {
        if (name != attribute->name) return;
        known = true;
        load(*attribute, field);
      });
      if (!known) fail_newer(strf("attribute \"{}\" of {} is unknown", attribute->name, op));
    }
  }

  static void load(const stored::AttributeT& from, int64_t& field) { field = entry(from.integers, 0); }
  static void load(const stored::AttributeT& from, bool& field) { field = entry(from.integers, 0) != 0; }
  static void load(const stored::AttributeT& from, DType& field) { field = dtype_numbered(entry(from.integers, 0)); }
  static void load(const stored::AttributeT& from, Reduce::Kind& field) {
    field = enum_up_to(Reduce::Kind::arg_min, entry(from.integers, 0), "kind of reduction");
  }
  static void load(const stored::AttributeT& from, Pool::Kind& field) {
    field = enum_up_to(Pool::Kind::mean_with_padding, entry(from.integers, 0), "kind of pooling");
  }
  static void load(const stored::AttributeT& from, Scatter::Kind& field) {
    field = enum_up_to(Scatter::Kind::min, entry(from.integers, 0), "kind of scatter");
  }
  static void load(const stored::AttributeT& from, Accumulate::Kind& field) {
    field = enum_up_to(Accumulate::Kind::log_sum_exp, entry(from.integers, 0), "kind of accumulation");
  }
  /// Were a body shared, a small file could stand for a huge network.
  void load(const stored::AttributeT& from, Body& field) {
    const int64_t number = entry(from.integers, 0);
    deepest_inside_ = std::max(deepest_inside_, entry(bodies_, number).depth);
    field.graph = std::exchange(bodies_[number].graph, nullptr);
    if (field.graph == nullptr) fail_damaged("two nodes have the same body");
  }
  void load(const stored::AttributeT& from, std::shared_ptr<const PluginUse>& field) {
    PluginUse use;
    load_fields(from.items, Plugin::name, use);
    field = std::make_shared<const PluginUse>(std::move(use));
  }
  void load(const stored::AttributeT& from, std::vector<PluginAttribute>& field) {
    for (const auto& item : from.items) load_fields(item->items, Plugin::name, field.emplace_back());
  }
  void load(const stored::AttributeT& from, std::vector<Type>& field) const {
    for (const auto& item : from.items) load(*item, field.emplace_back());
  }
  static void load(const stored::AttributeT& from, PluginAttribute::Kind& field) {
    field = enum_up_to(PluginAttribute::Kind::tensor, entry(from.integers, 0), "kind of attribute");
  }
  static void load(const stored::AttributeT& from, double& field) { field = from.real; }
  static void load(const stored::AttributeT& from, Ints& field) { field = from.integers; }
  static void load(const stored::AttributeT& from, std::string& field) { field = from.text; }
  void load(const stored::AttributeT& from, Dim& field) const { field = entry(dims_, entry(from.dims, 0)); }
  void load(const stored::AttributeT& from, Shape& field) const {
    for (const uint32_t number : from.dims) field.push_back(entry(dims_, number));
  }
  void load(const stored::AttributeT& from, Type& field) const {
    field.dtype = dtype_numbered(from.dtype);
    load(from, field.shape);
  }
  void load(const stored::AttributeT& from, Tensor& field) const {
    const DType dtype = dtype_numbered(from.dtype);
    const Blob bytes = section(from.data.get());
    field = sensibly([&] { return Tensor(dtype, from.integers, bytes); });
  }
  static void load(const stored::AttributeT& from, Expr& field) {
    std::vector<int> moved;
    for (const auto& each : from.steps) {
      Expr::Step step{.fn = known_fn(each->fn), .dtype = dtype_numbered(each->dtype)};
      for (int i = 0; i < arity(step.fn); ++i) step.args.at(i) = entry(moved, entry(each->args, i));
      step.real = each->real;
      step.integer = each->integer;
      moved.push_back(sensibly([&] { return field.add(step); }));
    }
    if (moved.size() != field.steps().size()) field = field.rooted_at(moved.back());
  }

  Dim dim_of(const stored::DimT& dim) const {
    const DimKind kind = enum_up_to(DimKind::MAX, static_cast<int64_t>(dim.kind), "kind of size");
    if (kind == DimKind::number) return dim.number;
    if (kind == DimKind::symbol) {
      if (dim.least > dim.greatest) fail_damaged(strf("dimension \"{}\" has no possible size", dim.name));
      return sensibly([&] { return Dim::symbol(dim.name, {dim.least, dim.greatest}); });
    }
    const Dim& left = entry(dims_, dim.left);
    const Dim& right = entry(dims_, dim.right);
    return sensibly([&] {
      switch (kind) {
        case DimKind::add: return left + right;
        case DimKind::mul: return left * right;
        case DimKind::floor_div: return floor_div(left, right);
        case DimKind::min: return min(left, right);
        default: return max(left, right);
      }
    });
  }

  Origin origin(const std::vector<uint32_t>& numbers) const {
    Origin origin;
    for (const uint32_t number : numbers) origin.push_back(entry(sources_, number));
    return origin;
  }

  Blob section(const stored::Section* place) const {
    if (place == nullptr || place->offset() > data_.size || place->size() > data_.size - place->offset()) {
      fail_damaged("a section lies outside it");
    }
    return data_.slice(place->offset(), place->size());
  }

  PlanOptions options() const {
    stored::OptionsT from;
    plan_->options()->UnPackTo(&from);
    PlanOptions options{enum_up_to(Precision::int8, from.precision, "precision"), from.half_io, from.channels_last_io,
                        from.effort, from.vendor_libraries};
    for (const auto& range : from.ranges) options.dims[range->name] = {range->least, range->usual, range->greatest};
    options.memory_limit = from.memory_limit;
    options.scratch_limit = from.scratch_limit;
    options.keep_fp32 = from.keep_fp32;
    options.tolerance = from.tolerance;
    return options;
  }

  Tuning tuning(const stored::TuningT& from) const {
    Tuning tuning{from.kind, from.architecture, from.revision, from.device, from.schedule_digest};
    for (const auto& group : from.groups) {
      std::vector<Tuning::Pick>& picks = tuning.picks.emplace_back();
      for (const auto& pick : group->picks) {
        picks.push_back({pick->kernel, {}, pick->covers});
        for (const auto& binding : pick->tuned_at) picks.back().tuned_at[binding->name] = binding->size;
      }
    }
    for (const auto& code : from.code) tuning.code[code->key] = section(code->data.get());
    return tuning;
  }

  Blob data_;
  const stored::Plan* plan_ = nullptr;
  Shape dims_;
  Origin sources_;
  std::vector<ReadBody> bodies_;
  int deepest_inside_ = 0;  ///< Of the bodies in the one being read.
};

}  // namespace

PlanData read_plan(const Blob& bytes, const std::string& name) {
  try {
    const PlanParts parts = open_container(bytes);
    return Reader(parts).read(name);
  } catch (const Failure& failure) {
    throw failure.within(name);
  }
}

}  // namespace kiln
