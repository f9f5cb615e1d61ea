#include "runtime/variants.h"

#include <algorithm>
#include <utility>

namespace kiln::runtime {
namespace {

/// Each variant holds its own weights, so beyond a few variants their size decides.
constexpr size_t fewest_variants_kept = 4;
constexpr size_t variant_weight_budget = size_t{1} << 30;
constexpr size_t most_questions = 256;

}  // namespace

std::vector<Port> open_outputs(const Question& question) {
  std::vector<Port> ports;
  for (const auto& [name, dtype] : question.outputs)
    ports.push_back({.name = name, .type = {dtype, {}}, .open_rank = true});
  return ports;
}

Variants::Variants(Variant first, std::vector<Port> outputs, Builder build)
    : first_(std::make_shared<const Variant>(std::move(first))),
      outputs_(std::move(outputs)),
      build_(std::move(build)) {}

std::shared_ptr<const Variant> Variants::next(const Variant& asking, const Tensor& answer) const {
  if (asking.answers.size() == most_questions) {
    fail("more than {} values decide ranks or axes in one run; fix the inputs behind them with --set or --shape",
         most_questions);
  }
  std::vector<Tensor> answers = asking.answers;
  answers.push_back(answer);
  if (auto known = find(answers)) return known;

  const std::scoped_lock building(build_mutex_);
  if (auto known = find(answers)) return known;  // Another thread wanted the same.
  // The answer lies in a context's memory, which its next run writes.
  answers.back() = Tensor(answer.dtype(), answer.shape(), Blob::copy_of(answer.bytes().view()));
  auto variant = std::make_shared<const Variant>(build_(answers));
  keep(variant);
  return variant;
}

size_t Variants::weight_bytes() const {
  const std::scoped_lock lock(kept_mutex_);
  size_t bytes = first_->engine->weight_bytes();
  for (const auto& variant : kept_) bytes += variant->engine->weight_bytes();
  return bytes;
}

std::shared_ptr<const Variant> Variants::find(const std::vector<Tensor>& answers) const {
  const std::scoped_lock lock(kept_mutex_);
  const auto found = std::ranges::find_if(kept_, [&](const auto& variant) { return variant->answers == answers; });
  if (found == kept_.end()) return nullptr;
  kept_.splice(kept_.begin(), kept_, found);
  return kept_.front();
}

void Variants::keep(std::shared_ptr<const Variant> variant) const {
  std::list<std::shared_ptr<const Variant>> dropped;  // Freed after the lock, since that may wait for the device.
  const std::scoped_lock lock(kept_mutex_);
  // All that one run passes through were used last, and stay; or else every run would build them again.
  const size_t needed = std::max(variant->answers.size(), fewest_variants_kept);
  kept_.push_front(std::move(variant));
  size_t count = 0;
  size_t bytes = 0;
  auto end = kept_.begin();
  for (; end != kept_.end(); ++end) {
    bytes += (*end)->engine->weight_bytes();
    ++count;
    if (count > needed && (count > most_kept || bytes > variant_weight_budget)) break;
  }
  dropped.splice(dropped.begin(), kept_, end, kept_.end());
}

}  // namespace kiln::runtime
