#include "values.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "core/words.h"

namespace kiln::cli::trtexec {
namespace {

bool is_quote(char letter) { return letter == '\'' || letter == '"'; }

/// Commas inside quotes do not count.
std::vector<std::string> quoted_items(std::string_view text) {
  std::vector<std::string> items(1);
  char quote = 0;
  for (const char letter : text) {
    if (letter == ',' && quote == 0) {
      items.emplace_back();
      continue;
    }
    if (letter == quote) {
      quote = 0;
    } else if (is_quote(letter) && items.back().empty()) {
      quote = letter;
    }
    items.back() += letter;
  }
  std::erase(items, "");
  return items;
}

/// As in "input:C:\data\x.raw".
bool follows_a_drive(const std::string& item, size_t colon) {
  return colon >= 3 && item[colon - 2] == ':' && std::isalpha(static_cast<unsigned char>(item[colon - 1])) != 0 &&
         (item[colon + 1] == '\\' || item[colon + 1] == '/');
}

std::pair<std::string, std::string> name_and_value(const std::string& item) {
  if (is_quote(item[0])) {
    const size_t end = item.find(strf("{}:", item[0]), 1);
    if (end != std::string::npos) return {item.substr(1, end - 1), item.substr(end + 2)};
  }
  size_t colon = item.rfind(':');
  if (colon == std::string::npos || colon == 0) fail("\"{}\" is not of the form NAME:VALUE", item);
  if (follows_a_drive(item, colon)) colon -= 2;
  return {item.substr(0, colon), item.substr(colon + 1)};
}

}  // namespace

double number_in(std::string_view text, double least, double greatest) {
  double number = 0;
  if (parses_as(text, number) && number >= least && number <= greatest) return number;
  fail("give a number from {} to {}, not \"{}\"", least, greatest, text);
}

int64_t count_in(std::string_view text, int64_t least, int64_t greatest) {
  const double number = number_in(text, static_cast<double>(least), static_cast<double>(greatest));
  if (number != std::floor(number)) fail("give a whole number, not \"{}\"", text);
  return static_cast<int64_t>(number);
}

size_t bytes_in(std::string_view text) {
  const size_t start = std::min(text.find_first_of("BKMG"), text.size());
  const std::string_view unit = start < text.size() ? text.substr(start) : "M";
  if (unit.size() > 1 && unit.substr(1) != "iB" && unit.substr(1) != "B") fail("\"{}\" is no unit of memory", unit);
  const int bits = 10 * static_cast<int>(std::string_view("BKMG").find(unit[0]));
  return static_cast<size_t>(std::ldexp(number_in(text.substr(0, start), 0, std::ldexp(1, 52 - bits)), bits));
}

std::vector<std::pair<std::string, std::string>> pairs_in(std::string_view text) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const std::string& item : quoted_items(text)) pairs.push_back(name_and_value(item));
  return pairs;
}

ShapeList shapes_in(std::string_view text) {
  ShapeList shapes;
  for (const auto& [name, sizes] : pairs_in(text)) {
    Ints& shape = shapes[name] = {};
    if (sizes == "scalar") continue;
    for (const std::string_view size : parts_of(sizes, "x")) shape.push_back(count_in(size, 0, any_size.greatest));
  }
  return shapes;
}

std::vector<PortFormat> formats_in(std::string_view text) {
  static const std::map<std::string, DType> types{{"fp32", DType::f32},  {"fp16", DType::f16},    {"bf16", DType::bf16},
                                                  {"int32", DType::i32}, {"int64", DType::i64},   {"int8", DType::i8},
                                                  {"uint8", DType::u8},  {"bool", DType::boolean}};
  std::vector<PortFormat> formats;
  for (const auto& [type, layouts] : pairs_in(text)) {
    if (!types.contains(type)) fail("Kiln has no type \"{}\"", type);
    const std::vector<std::string_view> choices = parts_of(layouts, "+");
    const auto found = std::ranges::find_if(choices, [](std::string_view x) { return x == "chw" || x == "hwc"; });
    if (found == choices.end()) fail("Kiln has no padded layout such as \"{}\"; give chw or hwc", layouts);
    formats.push_back({types.at(type), *found == "hwc"});
  }
  return formats;
}

}  // namespace kiln::cli::trtexec
