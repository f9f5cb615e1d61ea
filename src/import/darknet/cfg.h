// The text of a cfg: sections of `key=value` lines.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/dim.h"

namespace kiln::darknet {

/// Knows which of its options were read. Every failure names the line.
class Section {
 public:
  struct Option {
    std::string key, value;
    int64_t line = 0;
    bool commented = false;  ///< A comment follows the value.
    bool read = false;
  };

  std::string type;  ///< Without the brackets.
  int64_t line = 0;
  std::vector<Option> options;
  std::vector<std::string> warnings;

  /// As in Darknet, the first of equal keys counts. Null if there is none.
  const Option* find(std::string_view key);
  /// Without a default, the option must be there.
  int64_t integer(std::string_view key, std::optional<int64_t> otherwise, int64_t least = 1);
  bool flag(std::string_view key) { return integer(key, 0, INT32_MIN) != 0; }
  double real(std::string_view key, double otherwise);
  Ints integers(std::string_view key);
  std::vector<double> reals(std::string_view key);
  /// The position of the value among `words`, of which the first is the default.
  size_t choice(std::string_view key, const std::vector<std::string_view>& words);

  /// Takes as read those of `keys`, which are separated by spaces.
  void ignore(std::string_view keys);
  /// Fails, quoting the option, or the section if it has none.
  [[noreturn]] void refuse(std::string_view key, std::string_view why);
  /// "line 12: stride=2"
  static std::string quote(const Option& option);

 private:
  const Option& required(std::string_view key);
};

/// Whether the first thing in the bytes, comments aside, is a section's heading.
bool looks_like_cfg(std::string_view bytes);
std::vector<Section> read_cfg(std::string_view text);

}  // namespace kiln::darknet
