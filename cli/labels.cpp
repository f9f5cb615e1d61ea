#include "labels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "core/files.h"

namespace kiln::cli {
namespace {

void append_utf8(std::string& text, uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80 >> more | code >> 6 * more);
  for (int shift = 6 * (more - 1); shift >= 0; shift -= 6) text += static_cast<char>(0x80 | (code >> shift & 0x3F));
}

/// Windows PowerShell redirects to UTF-16, and Notepad may add a mark to UTF-8.
std::string as_utf8(std::string_view bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return std::string(bytes.substr(3));
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (!big_endian && !bytes.starts_with("\xFF\xFE")) return std::string(bytes);
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(bytes[big_endian ? at : at + 1]) << 8 |
           static_cast<uint8_t>(bytes[big_endian ? at + 1 : at]);
  };
  std::string text;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && at + 3 < bytes.size())
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at += 2) & 0x3FF));
    append_utf8(text, code);
  }
  return text;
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
  const std::string text = as_utf8(map_file(path).view());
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

bool holds_scores(const Tensor& tensor, size_t classes) {
  const auto count = static_cast<int64_t>(classes);
  const Ints& shape = tensor.shape();
  return is_floating(tensor.dtype()) && std::ranges::count(shape, count) > 0 &&
         tensor.count() == (shape.size() == 1 ? count : shape[0] * count);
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
