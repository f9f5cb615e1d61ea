#define FMT_HEADER_ONLY
#define XXH_INLINE_ALL
#include "core/text.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <array>

namespace kiln {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string describe_bytes(size_t bytes) {
  if (bytes < 1024) return strf("{} B", bytes);
  constexpr std::array units = {"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  return strf("{:.1f} {}", amount, units[unit]);
}

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return strf("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace kiln
