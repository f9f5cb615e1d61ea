// Image files. The decoders are in the command only, so that the library stays small.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "image/pixels.h"

namespace kiln::cli {

/// Dense rows of red, green and blue. Copies share them.
struct Picture {
  std::string file;
  int64_t width = 0, height = 0;
  std::shared_ptr<uint8_t> samples;

  /// Checks the size. The memory is left untouched, so a damaged file that claims a large size costs little.
  static Picture blank(int64_t width, int64_t height);
  uint8_t* at(int64_t x, int64_t y) const { return samples.get() + 3 * (y * width + x); }
  image::Pixels pixels() const { return {samples.get(), width, height, 3 * width, image::PixelFormat::rgb8}; }
};

std::vector<image::Pixels> pixels_of(const std::vector<Picture>& pictures);

/// Upright, as its EXIF orientation says. Nothing if the bytes do not start as a JPEG, PNG or BMP does.
std::optional<Picture> decode_picture(std::string_view bytes);
/// The failure names the file.
Picture read_picture(const std::string& path);

/// In lower case, with its dot; empty if there is none.
std::string extension_of(const std::string& path);
bool starts_as_a_picture(const std::string& path);
/// Also true of common formats that Kiln cannot read, so that they are refused rather than passed over.
bool named_as_a_picture(const std::string& path);

}  // namespace kiln::cli
