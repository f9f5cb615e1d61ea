// Leaves nodes to a provider, in the same way for every format. An importer hands each over as it meets it, and learns
// the types of its results. Once the graph is whole, `gather` puts them into as few pieces as can be.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "import/fallback/piece_writer.h"
#include "import/foresight.h"
#include "import/import.h"
#include "plugin/provider.h"

namespace kiln {

class Fallback {
 public:
  Fallback(const ImportOptions& options, const Provider& provider, std::unique_ptr<Dialect> dialect);

  /// Whether the provider is there, and may be used.
  bool is_open() const { return definition_ != nullptr; }
  /// A line to add to the refusal of a node, if the provider is allowed but missing.
  std::string hint() const;

  /// Adds the fragment to the graph, and gives its outputs. Throws a `Refusal` if the provider cannot run it either.
  std::vector<Crossing> hand_over(Foresight& foresight, Fragment fragment);
  /// Withholds all its outputs without asking, so that it runs only with what reads them.
  std::vector<Crossing> withhold(Fragment fragment);

  /// For a graph that is whole.
  void gather(Graph& graph) const;

 private:
  const Provider& provider_;
  bool is_allowed_;
  std::shared_ptr<const PluginDefinition> definition_;
  std::unique_ptr<Dialect> dialect_;
  size_t fragments_made_ = 0;
  Errands errands_;
};

}  // namespace kiln
