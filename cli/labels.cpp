#include "labels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/files.h"
#include "core/words.h"
#include "encoding.h"

namespace kiln::cli {
namespace {

/// Windows PowerShell redirects to UTF-16, and Notepad may add a mark to UTF-8.
std::string text_of(const std::string& path) {
  std::string bytes(without_byte_order_mark(map_file(path).view()));
  const bool wide = bytes.starts_with("\xFE\xFF") || bytes.starts_with("\xFF\xFE");
  const std::optional<std::string> text = as_utf8(std::move(bytes), wide);
  if (!text) fail("{}: cannot read it as {}; save it as UTF-8", path, wide ? "UTF-16" : "UTF-8");
  return *text;
}

void make_probabilities(std::span<double> scores) {
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  if (std::ranges::min(scores) >= 0 && std::abs(total - 1) < 0.01) return;
  const double greatest = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - greatest);
  for (double& score : scores) score /= sum;
}

}  // namespace

std::vector<std::string> read_labels(const std::string& path) {
  const std::string text = text_of(path);
  std::vector<std::string> labels;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    std::string label = text.substr(start, end - start);
    label.erase(label.find_last_not_of(" \t") + 1).erase(0, label.find_first_not_of(" \t"));
    labels.push_back(std::move(label));
    start = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  if (labels.empty()) fail("{}: has no labels; write one on each line", path);
  return labels;
}

bool holds_scores(const Type& type, size_t classes) {
  const auto count = static_cast<int64_t>(classes);
  const Ints shape = evaluate(type.shape);
  return is_floating(type.dtype) && std::ranges::count(shape, count) > 0 &&
         element_count(shape) == (shape.size() == 1 ? count : shape[0] * count);
}

std::vector<std::vector<RankedClass>> top_classes(const Tensor& scores, size_t classes, size_t count) {
  const Tensor wide = scores.converted(DType::f64);
  std::vector<std::vector<RankedClass>> samples;
  for (std::span<const double> rest = wide.values<double>(); !rest.empty(); rest = rest.subspan(classes)) {
    std::vector<double> probabilities(rest.data(), rest.data() + classes);
    make_probabilities(probabilities);
    std::vector<RankedClass> ranked(classes);
    for (size_t index = 0; index < classes; ++index)
      ranked[index] = {static_cast<int64_t>(index), probabilities[index]};
    std::ranges::stable_sort(ranked, {}, [&](const RankedClass& entry) {
      return std::isnan(rest[entry.index]) ? HUGE_VAL : -rest[entry.index];
    });
    ranked.resize(std::min(count, classes));
    samples.push_back(std::move(ranked));
  }
  return samples;
}

}  // namespace kiln::cli
