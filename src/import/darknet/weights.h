// A .weights file: a header, and then every layer's floats in the cfg's order, with nothing to tell where each begins.
#pragma once

#include <string>

#include "import/import.h"

namespace kiln::darknet {

class Weights {
 public:
  /// Opens the file that the options name, or else the one beside the cfg. Unless they are `needed`, there may be none.
  Weights(const ModelSource& source, const ImportOptions& options, bool needed, const Log& log);

  /// The next floats. Where the file has none, they are made up, so that `finish` can tell how many the cfg needs.
  Value take(Graph& graph, const Ints& shape);
  Value take_variances(Graph& graph, int64_t count);
  /// Fails unless the file held just what was taken, and it made sense.
  void finish() const;

  /// The oldest files hold the matrix of a [connected] as [inputs, outputs].
  bool has_transposed_matrices() const { return oldest_; }
  /// Whether the header has a version that only AlexeyAB's Darknet and its heirs write.
  bool is_from_fork() const { return fork_; }

 private:
  void read_header();

  std::string path_;  ///< Empty if there is no file.
  Blob bytes_;
  size_t position_ = 0;
  bool counted_;  ///< Made-up weights must have their true size.
  bool oldest_ = false, fork_ = false;
  std::string ends_in_, first_flaw_;
};

}  // namespace kiln::darknet
