#include "compile/pieces.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "graph/plugin_use.h"
#include "import/fallback/turns.h"
#include "import/plugins.h"
#include "plugin/provider.h"
#include "runtime/dim_ranges.h"

namespace kiln {
namespace {

std::vector<std::string> reasons_for(const PluginUse& use) {
  if (provider_of(use) == nullptr) return {strf("the plugin {} has no function for a GPU", use.title())};
  std::vector<std::string> reasons;
  const auto given = std::ranges::find(use.attributes, "reasons", &PluginAttribute::name);
  std::string_view rest = given != use.attributes.end() ? given->value.bytes().view() : "";
  while (!rest.empty()) {
    reasons.emplace_back(rest.substr(0, rest.find('\0')));
    rest.remove_prefix(std::min(rest.size(), reasons.back().size() + 1));
  }
  return reasons;
}

bool takes_work(Value value) {
  return value.as<Input>() == nullptr && value.as<Constant>() == nullptr && value.as<Identity>() == nullptr &&
         value.as<Reshape>() == nullptr && value.as<Sizes>() == nullptr;
}

class PieceFinder {
 public:
  explicit PieceFinder(const PlanData& plan) : on_gpu_(is_for_gpu(plan)) {
    usual_ = runtime::usual_dims(runtime::dim_ranges(*plan.graph, plan.options));
  }

  void add_pieces(const Graph& graph, bool in_body) {
    const auto all =
        nodes_by_turn(graph, earliest_turns(graph, needs_of(graph), [&](const Node& node) { return is_guest(node); }));
    for (const auto& [turn, members] : all) {
      for (const Value member : members) note_sizes(member);
      if (is_guests_turn(turn)) {
        pieces.push_back(guest_piece(members));
        pieces.back().in_body = in_body;
        continue;
      }
      const bool parts_guests = all.contains(turn - 1) && all.contains(turn + 1);
      if (!in_body && (parts_guests || all.size() == 1 || std::ranges::any_of(members, takes_work))) {
        pieces.push_back(own_piece(members));
      }
      for (const Value member : members) {
        for (const Graph* body : bodies_of(member.node().op)) add_pieces(*body, true);
      }
    }
  }

  std::vector<Piece> pieces;

 private:
  bool is_guest(const Node& node) const {
    const PluginUse* use = plugin_of(node.op);
    return use != nullptr && (provider_of(*use) != nullptr || (on_gpu_ && !use->on_gpu));
  }

  static Piece own_piece(const std::vector<Value>& members) {
    std::map<int64_t, std::shared_ptr<const SourceNode>> sources;
    for (const Value member : members) {
      if (member.constant() != nullptr) continue;
      for (const auto& source : member.node().origin) sources.emplace(source->position, source);
    }
    Piece piece{std::string(Piece::own)};
    for (const auto& source : sources) piece.origin.push_back(source.second);
    return piece;
  }

  Piece guest_piece(const std::vector<Value>& members) const {
    Piece piece{std::string(Piece::host)};
    for (const Value member : members) {
      const PluginUse* use = plugin_of(member.node().op);
      if (use == nullptr) {
        piece.bytes_out += bytes_of(member);
        continue;
      }
      if (provider_of(*use) != nullptr) piece.runner = use->name;
      piece.origin = merged(piece.origin, member.node().origin);
      for (std::string& reason : reasons_for(*use)) {
        if (std::ranges::count(piece.reasons, reason) == 0) piece.reasons.push_back(std::move(reason));
      }
      for (const Value input : member.node().inputs)
        piece.bytes_in += input.constant() != nullptr ? 0 : bytes_of(input);
    }
    return piece;
  }

  void note_sizes(Value member) {
    if (const auto* measure = member.as<Measure>()) {
      for (size_t i = 0; i < measure->symbols.size(); ++i) note_size(measure->symbols[i], measure->usual[i]);
    }
    const auto* result = member.as<Result>();
    const PluginUse* use = result != nullptr ? plugin_of(member.input(0).node().op) : nullptr;
    for (size_t i = 0; use != nullptr && i < result->measured.size(); ++i) {
      note_size(member.dim(result->measured[i]), use->usual.at(first_usual_size(*use, result->index) + i));
    }
  }

  void note_size(const Dim& symbol, const Dim& usual) {
    if (const auto name = symbol.symbol_name()) usual_[*name] = usual_size(usual);
  }

  /// What only a branch or a loop tells counts as 1.
  int64_t usual_size(const Dim& size) const {
    const auto known = [&](const Dim::Atom& symbol) {
      return usual_.contains(symbol.name) ? usual_.at(symbol.name) : 1;
    };
    return std::max<int64_t>(size.substitute([&](const Dim::Atom& symbol) { return Dim(known(symbol)); }).value(), 0);
  }

  size_t bytes_of(Value value) const { return usual_size(product(value.shape())) * size_of(value.dtype()); }

  bool on_gpu_;
  Bindings usual_;
};

std::string runner_title(std::string_view runner) {
  const auto* provider = std::ranges::find(all_providers, runner, &Provider::name);
  if (provider != all_providers.end()) return strf("{}, on the CPU", (*provider)->title);
  return runner == Piece::own ? "Kiln" : "the CPU";
}

}  // namespace

std::string Piece::text(bool on_gpu) const {
  std::string line = runner_title(runner);
  if (!origin.empty()) line += strf(": {}", describe(origin));
  if (runner == own) return line;
  return strf("{}\n       reason: {}\n       cost: {} in and {} out{}, {}", line, join(reasons, "; "),
              describe_bytes(bytes_in), describe_bytes(bytes_out), in_body ? " each time its branch or loop runs" : "",
              on_gpu ? "copied between GPU and host after a wait for the GPU" : "and no fusion across the cut");
}

bool is_for_gpu(const PlanData& plan) { return !plan.tunings.empty() && plan.tunings[0].kind != "cpu"; }

std::vector<Piece> pieces_of(const PlanData& plan) {
  PieceFinder finder(plan);
  finder.add_pieces(*plan.graph, false);
  return std::move(finder.pieces);
}

void report_pieces(const PlanData& plan, bool allowed, const std::string& name, const Log& log) {
  if (plugin_nodes(*plan.graph).empty()) return;
  const std::vector<Piece> pieces = pieces_of(plan);
  const auto guest = std::ranges::find_if(pieces, [](const Piece& piece) { return piece.runner != Piece::own; });
  if (guest == pieces.end()) return;
  if (!allowed) {
    fail("{}: {}: {}; allow the fallback, or build for the CPU", name, describe(guest->origin),
         join(guest->reasons, "; "));
  }
  constexpr size_t most_listed = 15;
  std::string lines;
  for (size_t i = 0; i < std::min(pieces.size(), most_listed); ++i) {
    lines += strf("\n  {:>2}. {}", i + 1, pieces[i].text(is_for_gpu(plan)));
  }
  log.warning(
      strf("{}: it runs in {} piece{}:{}\n  hint: {}`kiln bench --profile` times them, and --no-fallback refuses", name,
           pieces.size(), pieces.size() == 1 ? "" : "s", lines,
           pieces.size() > most_listed ? "`kiln inspect` of the plan lists them all, " : ""));
}

}  // namespace kiln
