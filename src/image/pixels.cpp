#include "image/pixels.h"

#include <array>
#include <cstdlib>

#include "core/error.h"

namespace kiln::image {

Plane main_plane(const Pixels& image) {
  constexpr std::array pixel_bytes{3, 3, 4, 4, 1, 1, 1};
  return {image.pixels, image.width * pixel_bytes.at(static_cast<size_t>(image.format)), image.height, image.pitch};
}

Plane chroma_plane(const Pixels& image) {
  if (image.format != PixelFormat::nv12) return {};
  return {image.chroma != nullptr ? image.chroma : image.pixels + image.height * image.pitch, (image.width + 1) / 2 * 2,
          (image.height + 1) / 2, image.chroma_pitch != 0 ? image.chroma_pitch : image.pitch};
}

void check_size(int64_t width, int64_t height) {
  if (width < 1 || height < 1) fail("an image of {}x{} has no pixels", width, height);
  if (width > longest_side || height > longest_side || width * height > most_pixels) {
    fail("the image is {}x{}, but may have at most {} pixels, and {} along a side; scale it down", width, height,
         most_pixels, longest_side);
  }
}

void check_pixels(const Pixels& image) {
  check_size(image.width, image.height);
  if (image.pixels == nullptr) fail("an image of {}x{} has no pixels: its address is null", image.width, image.height);
  for (const Plane& plane : {main_plane(image), chroma_plane(image)}) {
    if (std::abs(plane.pitch) >= plane.row_bytes) continue;
    fail("a row of {} pixels takes {} bytes, but the pitch is {}; give the bytes from one row to the next", image.width,
         plane.row_bytes, plane.pitch);
  }
  if (image.format == PixelFormat::palette8 && (image.palette == nullptr || image.colours < 1 || image.colours > 256)) {
    fail("the image needs a palette of 1 to 256 colours, but has {}; give one, or a format without",
         image.palette == nullptr ? 0 : image.colours);
  }
}

}  // namespace kiln::image
