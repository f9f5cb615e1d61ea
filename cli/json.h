// JSON for writing only. It keeps nlohmann's header, which is slow to compile, in one file.
#pragma once

#include <cmath>
#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/text.h"

namespace kiln::cli {

class Json {
 public:
  using Members = std::vector<std::pair<std::string, Json>>;

  Json(const std::string& text);
  Json(std::string_view text) : Json(std::string(text)) {}
  Json(const char* text) : Json(std::string(text)) {}
  /// NaN and the infinities become null.
  Json(double number);
  Json(std::integral auto number) : text_(strf("{}", number)) {}

  static Json null() { return {std::nan("")}; }
  static Json object(const Members& members);

  template <class Range, class Convert>
  static Json list(const Range& items, Convert convert) {
    Json json;
    json.text_ = strf("[{}]", join(items, ", ", [&](const auto& item) { return Json(convert(item)).text_; }));
    return json;
  }
  template <class Range>
  static Json list(const Range& items) {
    return list(items, [](const auto& item) { return Json(item); });
  }

  const std::string& text() const { return text_; }

 private:
  Json() = default;
  std::string text_;
};

}  // namespace kiln::cli
