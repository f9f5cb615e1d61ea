// Images as their owners hold them.
#pragma once

#include <cstdint>

namespace kiln::image {

inline constexpr int64_t longest_side = 65535, most_pixels = int64_t{1} << 28;

enum class PixelFormat : uint8_t { rgb8, bgr8, rgba8, bgra8, grey8, palette8, nv12 };

/// Somebody else's pixels. `pixels` is the top row, and each next row lies `pitch` bytes on, which may be backwards.
struct Pixels {
  const uint8_t* pixels = nullptr;
  int64_t width = 0, height = 0, pitch = 0;
  PixelFormat format = PixelFormat::rgb8;
  const uint8_t* palette = nullptr;  ///< Blue, green, red and a spare byte for each colour.
  int64_t colours = 0;
  const uint8_t* chroma = nullptr;  ///< Null if it follows the last row.
  int64_t chroma_pitch = 0;         ///< 0 if it is the same.
};

/// Rows of bytes.
struct Plane {
  const uint8_t* top = nullptr;
  int64_t row_bytes = 0, rows = 0, pitch = 0;
};

Plane main_plane(const Pixels& image);
/// Has no rows unless the image is NV12.
Plane chroma_plane(const Pixels& image);

/// Fails for a size beyond the limits above.
void check_size(int64_t width, int64_t height);
void check_pixels(const Pixels& image);

}  // namespace kiln::image
