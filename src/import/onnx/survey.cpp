// Watches a translation for all that is wrong with a model.
#include "import/onnx/survey.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "graph/symbols.h"
#include "import/onnx/operators.h"
#include "import/onnx/translate.h"
#include "import/onnx/weights.h"

namespace kiln::onnx {
namespace {

/// A tensor of which nothing is known but its type.
Value unknown_tensor(Graph& graph, const Type& type) {
  const Value places = reshape(positions(graph, product(type.shape)), type.shape);
  return cast(places + cast(graph.add(Seed{}), DType::i64), type.dtype);
}

class Surveyor final : public Witness {
 public:
  explicit Surveyor(const Graph& graph) : graph_(graph) {}

  void remark(Remark remark) override {
    // A node in a body may be seen several times, and only its first error counts.
    const bool error = remark.severity == Severity::error;
    if (said_.insert(strf("{}\n{}\n{}", remark.node, remark.op, error ? "" : remark.message)).second) {
      remarks.push_back(std::move(remark));
    }
  }

  Value stand_in(const GraphProto& body, std::string_view name, Foresight& foresight) override {
    const auto& declared = declarations_of(body);
    const auto found = declared.find(name);
    if (found == declared.end()) return {};
    const Symbols open = graph_.symbols();
    try {
      Type type{dtype_of(found->second.element_type), {}};
      for (const DeclaredAxis& axis : *found->second.axes) {
        const auto symbol = open.find(axis.name);
        if (axis.size >= 0) {
          type.shape.emplace_back(axis.size);
        } else {
          type.shape.push_back(symbol != open.end() ? Dim::symbol(axis.name, symbol->second)
                                                    : foresight.new_symbol(any_size));
        }
      }
      return unknown_tensor(foresight.graph(), type);
    } catch (const Failure& failure) {
      if (failure.fault() != Fault::input) throw;
      return {};  // It has a type that Kiln lacks, for which its node is blamed.
    }
  }

  /// Tries the importer on guesses for what is lost. Only a refusal counts, since that holds for any input.
  void probe(const Operator& importer, Surroundings& around, const std::vector<std::optional<Item>>& inputs,
             const Attributes& attributes, size_t outputs) override {
    Graph& graph = around.graph();
    for (const int rank : {4, 2, 3, 1}) {
      const size_t checks = graph.checks.size();
      bool fits = true;
      try {
        Items guesses;
        for (const std::optional<Item>& input : inputs) {
          Shape shape(rank);
          for (Dim& size : shape) size = around.foresight().new_symbol({1, 1024});
          guesses.push_back(input ? *input : Item(unknown_tensor(graph, {DType::f32, shape})));
        }
        Call call(around, std::move(guesses), attributes, std::vector(outputs, false));
        importer(call);
        call.expect_all_read();
      } catch (const Refusal&) {
        graph.checks.resize(checks);
        throw;
      } catch (const Failure& failure) {
        if (failure.fault() != Fault::input && failure.fault() != Fault::internal) throw;
        fits = false;
      } catch (const Unanswered&) {
        fits = false;
      } catch (const Undecided&) {
        fits = false;
      }
      graph.checks.resize(checks);
      if (fits) return;
    }
  }

  std::vector<Remark> remarks;

 private:
  using Declarations = std::unordered_map<std::string_view, ValueInfo>;

  const Declarations& declarations_of(const GraphProto& body) {
    const auto [entry, fresh] = declarations_.try_emplace(&body);
    if (!fresh) return entry->second;
    const auto add = [&all = entry->second](const ValueInfo& tensor) {
      if (tensor.axes) all.emplace(tensor.name, tensor);
    };
    std::ranges::for_each(body.inputs, add);
    std::ranges::for_each(body.declared_outputs, add);
    std::ranges::for_each(body.declared_values, add, read_declaration);
    return entry->second;
  }

  const Graph& graph_;
  std::set<std::string> said_;
  std::map<const GraphProto*, Declarations> declarations_;
};

}  // namespace

std::vector<Remark> survey(const ModelSource& source, const ImportOptions& options, const Log& log) {
  Graph graph;
  Surveyor surveyor(graph);
  for (Remark& warning : translate(source, options, log, graph, &surveyor)) surveyor.remark(std::move(warning));
  return std::move(surveyor.remarks);
}

}  // namespace kiln::onnx
