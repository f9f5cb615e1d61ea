#include "core/pattern.h"

namespace kiln {

bool matches_pattern(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  pattern.remove_prefix(star + 1);
  for (size_t end = 0; (end = pattern.find('*')) != std::string_view::npos; pattern.remove_prefix(end + 1)) {
    const size_t at = name.find(pattern.substr(0, end));
    if (at == std::string_view::npos) return false;
    name.remove_prefix(at + end);
  }
  return name.ends_with(pattern);
}

}  // namespace kiln
