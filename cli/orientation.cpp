#include "orientation.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace kiln::cli {

int orientation_in(std::string_view exif) {
  const bool big_endian = exif.starts_with("MM");
  if (!big_endian && !exif.starts_with("II")) return 1;
  const auto number = [&](uint64_t offset, uint64_t bytes) {
    uint64_t value = 0;
    for (uint64_t i = 0; i < bytes && offset + bytes <= exif.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(exif[offset + (big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  constexpr uint64_t entry_bytes = 12, orientation_tag = 0x112, long_type = 4;
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + i * entry_bytes;
    if (number(entry, 2) != orientation_tag) continue;
    const uint64_t value = number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

Picture turned_upright(const Picture& stored, int orientation) {
  if (orientation == 1) return stored;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const uint8_t* corner = stored.at(from_right ? stored.width - 1 : 0, from_bottom ? stored.height - 1 : 0);
  int64_t across = from_right ? -3 : 3, down = (from_bottom ? -3 : 3) * stored.width;
  if (transposed) std::swap(across, down);

  Picture upright =
      transposed ? Picture::blank(stored.height, stored.width) : Picture::blank(stored.width, stored.height);
  constexpr int64_t strip = 64;  // Few enough stored rows to stay in the cache.
  for (int64_t left = 0; left < upright.width; left += strip) {
    const int64_t right = std::min(left + strip, upright.width);
    for (int64_t y = 0; y < upright.height; ++y) {
      uint8_t* row = upright.at(0, y);
      for (int64_t x = left; x < right; ++x) std::memcpy(row + 3 * x, corner + x * across + y * down, 3);
    }
  }
  return upright;
}

}  // namespace kiln::cli
