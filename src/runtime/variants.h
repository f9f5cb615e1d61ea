// Specialising on first use. Where a value decides ranks or axes, an engine only computes that value: it asks a
// question (see `Graph::question`). The answer leads to the next engine, which may ask again.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/engine.h"

namespace kiln::runtime {

/// The model, as far as some answers settle it.
struct Variant {
  std::shared_ptr<const Engine> engine;
  bool asks = false;  ///< Its one output is the next answer.
  std::vector<Tensor> answers;
};

/// The model's outputs, as far as they are known before a run.
std::vector<Port> open_outputs(const Question& question);

/// The variants of one model that were used last. Shared by threads.
class Variants {
 public:
  /// Only one call runs at a time.
  using Builder = std::function<Variant(const std::vector<Tensor>& answers)>;

  static constexpr size_t most_kept = 64;

  /// `first` has no answers. `outputs` are those of the whole model.
  Variants(Variant first, std::vector<Port> outputs, Builder build);

  const std::shared_ptr<const Variant>& first() const { return first_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  /// Builds it, unless it is kept. A variant that is kept does not wait for the build of another.
  std::shared_ptr<const Variant> next(const Variant& asking, const Tensor& answer) const;
  size_t weight_bytes() const;

 private:
  std::shared_ptr<const Variant> find(const std::vector<Tensor>& answers) const;
  void keep(std::shared_ptr<const Variant> variant) const;

  std::shared_ptr<const Variant> first_;
  std::vector<Port> outputs_;
  Builder build_;
  mutable std::mutex build_mutex_;
  mutable std::mutex kept_mutex_;
  mutable std::list<std::shared_ptr<const Variant>> kept_;  ///< The one used last is first.
};

}  // namespace kiln::runtime
