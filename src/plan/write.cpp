#include <algorithm>
#include <tuple>
#include <type_traits>
#include <utility>

#include "graph/plugin_use.h"
#include "plan/container.h"
#include "plan/kept_model.h"
#include "plan/plan.h"
#include "plan/rules.h"
#include "plan/schema_generated.h"

namespace kiln {
namespace {

using stored::DimKind;

/// Ample: room that stays unused takes no memory, whereas a buffer that grows is there twice.
constexpr size_t bytes_per_node = 512;

template <class T>
T& append(std::vector<std::unique_ptr<T>>& tables) {
  return *tables.emplace_back(std::make_unique<T>());
}

class Writer {
 public:
  explicit Writer(const PlanData& plan)
      : builder_(std::min(plan.graph->nodes().size() + 1, size_t{1} << 20) * bytes_per_node) {
    builder_.ForceDefaults(true);  // Or -0.0 would be left out as equal to the default.
    add_graph(*plan.graph, plan_, [&](const stored::NodeT& node) { nodes_.push_back(pack(node)); });
    if (plan.graph->question) {
      ensure(plan.model != nullptr, "a plan has a question, but no model");
      add(*plan.graph->question);
      add(*plan.model);
    }
    add(plan.options);
    for (const auto& [key, value] : plan.metadata) {
      stored::EntryT& entry = append(plan_.metadata);
      entry.key = key;
      entry.value = value;
    }
    for (const Tuning& tuning : plan.tunings) add(tuning);
  }

  void write(const std::function<void(std::string_view)>& sink) {
    const auto dims = pack_all(plan_.dims);
    const auto sources = builder_.CreateVector(packed_sources_);
    const auto nodes = builder_.CreateVector(nodes_);
    const auto outputs = pack_all(plan_.outputs);
    const auto checks = pack_all(plan_.checks);
    const auto options = pack(*plan_.options);
    const auto metadata = pack_all(plan_.metadata);
    const auto tunings = pack_all(plan_.tunings);
    const auto bodies = pack_all(plan_.bodies);
    const auto model = plan_.model != nullptr ? pack(*plan_.model) : 0;
    builder_.Finish(
        stored::CreatePlan(builder_, dims, sources, nodes, outputs, checks, options, metadata, tunings, bodies, model));
    sections_.write_file({reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()}, sink);
  }

 private:
  template <class T>
  using Packed = flatbuffers::Offset<typename T::TableType>;

  template <class T>
  Packed<T> pack(const T& table) {
    return T::TableType::Pack(builder_, &table);
  }
  template <class T>
  flatbuffers::Offset<flatbuffers::Vector<Packed<T>>> pack_all(const std::vector<std::unique_ptr<T>>& tables) {
    std::vector<Packed<T>> packed;
    for (const auto& table : tables) packed.push_back(pack(*table));
    return builder_.CreateVector(packed);
  }

  /// `table` is the plan or a body.
  template <class Table>
  void add_graph(const Graph& graph, Table& table, const std::function<void(stored::NodeT&)>& take_node) {
    for (const Node& node : graph.nodes()) {
      stored::NodeT to;
      to.op = name_of(node.op);
      std::visit([&](const auto& op) { store_fields(op, to.attributes); }, node.op);
      for (const Value input : node.inputs) to.inputs.push_back(input.id());
      to.origin = numbers_of(node.origin);
      to.names = node.names;
      to.keep = static_cast<uint8_t>(node.numerics.keep);
      to.least = node.numerics.least;
      to.greatest = node.numerics.greatest;
      to.int8_choice = static_cast<uint8_t>(node.numerics.int8);
      to.step = node.numerics.step;
      take_node(to);
    }
    for (const Output& output : graph.outputs) {
      stored::OutputT& to = append(table.outputs);
      to.name = output.name;
      to.node = output.value.id();
    }
    for (const Check& check : graph.checks) {
      stored::CheckT& to = append(table.checks);
      to.relation = static_cast<uint8_t>(check.relation);
      to.left = number_of(check.left);
      to.right = number_of(check.right);
      to.need = check.need;
      to.origin = numbers_of(check.origin);
    }
  }

  void add(const Question& question) {
    stored::NodeT to;
    to.op = question_node;
    stored::AttributeT& attribute = append(to.attributes);
    attribute.text = question.why;
    for (const auto& [name, dtype] : question.outputs) {
      to.names.push_back(name);
      attribute.integers.push_back(static_cast<int64_t>(dtype));
    }
    nodes_.push_back(pack(to));
  }

  void add(const KeptModel& model) {
    plan_.model = std::make_unique<stored::ModelT>();
    stored::ModelT& to = *plan_.model;
    to.data = section(model.source.bytes);
    for (const auto& [location, bytes] : *model.source.external_data) {
      stored::FileT& file = append(to.files);
      file.location = location;
      file.data = section(bytes);
    }
    for (const auto& [input, sizes] : model.options.shapes) append(to.shapes) = {.input = input, .sizes = sizes};
    for (const auto& [name, bounds] : model.options.dims) {
      append(to.ranges) = {.name = name, .least = bounds.least, .greatest = bounds.greatest};
    }
    to.question_digest = model.question_digest;
    to.outputs = model.options.outputs;
    for (const auto& [input, text] : model.options.constants) append(to.constants) = {.key = input, .value = text};
  }

  void add(const PlanOptions& options) {
    plan_.options = std::make_unique<stored::OptionsT>();
    stored::OptionsT& to = *plan_.options;
    to.precision = static_cast<uint8_t>(options.precision);
    to.half_io = options.half_io;
    to.channels_last_io = options.channels_last_io;
    to.effort = options.effort;
    to.vendor_libraries = options.vendor_libraries;
    to.memory_limit = options.memory_limit;
    to.scratch_limit = options.scratch_limit;
    to.keep_fp32 = options.keep_fp32;
    to.tolerance = options.tolerance;
    for (const auto& [name, sizes] : options.dims) {
      stored::RangeT& range = append(to.ranges);
      range.name = name;
      range.least = sizes.least;
      range.usual = sizes.usual;
      range.greatest = sizes.greatest;
    }
  }

  void add(const Tuning& tuning) {
    stored::TuningT& to = append(plan_.tunings);
    to.kind = tuning.kind;
    to.architecture = tuning.architecture;
    to.revision = tuning.revision;
    to.device = tuning.device;
    to.schedule_digest = tuning.schedule_digest;
    for (const auto& picks : tuning.picks) {
      stored::GroupT& group = append(to.groups);
      for (const auto& [kernel, tuned_at, covers] : picks) {
        stored::PickT& pick = append(group.picks);
        pick.kernel = kernel;
        pick.covers = static_cast<uint8_t>(covers);
        for (const auto& [name, size] : tuned_at) {
          stored::BindingT& binding = append(pick.tuned_at);
          binding.name = name;
          binding.size = size;
        }
      }
    }
    for (const auto& [key, bytes] : tuning.code) {
      stored::CodeT& code = append(to.code);
      code.key = key;
      code.data = section(bytes);
    }
  }

  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  static void store(T field, stored::AttributeT& to) {
    to.integers = {static_cast<int64_t>(field)};
  }
  static void store(double field, stored::AttributeT& to) { to.real = field; }
  static void store(const Ints& field, stored::AttributeT& to) { to.integers = field; }
  static void store(const std::string& field, stored::AttributeT& to) { to.text = field; }
  void store(const Dim& field, stored::AttributeT& to) { to.dims.push_back(number_of(field)); }
  void store(const Shape& field, stored::AttributeT& to) {
    for (const Dim& size : field) store(size, to);
  }
  void store(const Type& field, stored::AttributeT& to) {
    to.dtype = static_cast<uint8_t>(field.dtype);
    store(field.shape, to);
  }
  void store(const Tensor& field, stored::AttributeT& to) {
    to.dtype = static_cast<uint8_t>(field.dtype());
    to.integers = field.shape();
    to.data = section(field.bytes());
  }
  void store(const Body& field, stored::AttributeT& to) {
    if (++depth_ > deepest_nesting)
      fail("a plan cannot hold loops and branches nested more than {} deep", deepest_nesting);
    auto body = std::make_unique<stored::BodyT>();
    add_graph(*field.graph, *body, [&](stored::NodeT& node) { append(body->nodes) = std::move(node); });
    to.integers = {std::ssize(plan_.bodies)};
    plan_.bodies.push_back(std::move(body));
    --depth_;
  }
  template <class T>
    requires std::is_same_v<T, Type> || std::is_same_v<T, PluginAttribute>
  void store(const std::vector<T>& field, stored::AttributeT& to) {
    for (const T& item : field) store(item, append(to.items));
  }
  void store(const PluginAttribute& field, stored::AttributeT& to) { store_fields(field, to.items); }
  void store(const std::shared_ptr<const PluginUse>& field, stored::AttributeT& to) { store_fields(*field, to.items); }
  template <class T>
  void store_fields(const T& whole, std::vector<std::unique_ptr<stored::AttributeT>>& to) {
    T::fields(whole, [&](std::string_view name, const auto& field) {
      stored::AttributeT& item = append(to);
      item.name = name;
      store(field, item);
    });
  }
  static void store(const Expr& field, stored::AttributeT& to) {
    for (const Expr::Step& from : field.steps()) {
      stored::StepT& step = append(to.steps);
      step.fn = name_of(from.fn);
      step.dtype = static_cast<uint8_t>(from.dtype);
      step.args.assign(from.args.begin(), from.args.begin() + arity(from.fn));
      step.real = from.real;
      step.integer = from.integer;
    }
  }

  std::unique_ptr<stored::Section> section(const Blob& bytes) {
    return std::make_unique<stored::Section>(sections_.place(bytes), bytes.size);
  }

  std::vector<uint32_t> numbers_of(const Origin& origin) {
    std::vector<uint32_t> numbers;
    for (const auto& from : origin) {
      const auto [entry, fresh] = sources_.try_emplace({from->position, from->name}, packed_sources_.size());
      if (fresh)
        packed_sources_.push_back(
            pack(stored::SourceT{.name = from->name, .op = from->op, .position = from->position}));
      numbers.push_back(entry->second);
    }
    return numbers;
  }

  uint32_t number_of(const Dim& dim) {
    uint32_t sum = literal(dim.constant_term());
    for (const Dim::Term& term : dim.terms()) {
      uint32_t product = literal(term.coefficient);
      for (const auto& atom : term.factors) product = binary(DimKind::mul, product, number_of(*atom));
      sum = binary(DimKind::add, sum, product);
    }
    return sum;
  }

  uint32_t number_of(const Dim::Atom& atom) {
    using Kind = Dim::Atom::Kind;
    if (atom.kind == Kind::symbol) {
      return intern(
          {.kind = DimKind::symbol, .name = atom.name, .least = atom.bounds.least, .greatest = atom.bounds.greatest});
    }
    const DimKind extremum = atom.kind == Kind::min ? DimKind::min : DimKind::max;
    const uint32_t left = number_of(atom.left);
    return binary(atom.kind == Kind::floor_div ? DimKind::floor_div : extremum, left, number_of(atom.right));
  }

  uint32_t literal(int64_t number) { return intern({.number = number}); }
  uint32_t binary(DimKind kind, uint32_t left, uint32_t right) {
    return intern({.kind = kind, .left = left, .right = right});
  }

  uint32_t intern(const stored::DimT& dim) {
    const auto [entry, fresh] = dims_.try_emplace(
        {dim.kind, dim.number, dim.name, dim.least, dim.greatest, dim.left, dim.right}, plan_.dims.size());
    if (fresh) append(plan_.dims) = dim;
    return entry->second;
  }

  flatbuffers::FlatBufferBuilder builder_;
  // These are packed as they come, since a large graph would take several times the room as objects.
  std::vector<Packed<stored::NodeT>> nodes_;
  std::vector<Packed<stored::SourceT>> packed_sources_;
  stored::PlanT plan_;  ///< All else.
  Sections sections_;
  int depth_ = 0;
  std::map<std::pair<int64_t, std::string_view>, uint32_t> sources_;
  std::map<std::tuple<DimKind, int64_t, std::string, int64_t, int64_t, uint32_t, uint32_t>, uint32_t> dims_;
};

}  // namespace

void write_plan(const PlanData& plan, const std::function<void(std::string_view)>& write) { Writer(plan).write(write); }

}  // namespace kiln
