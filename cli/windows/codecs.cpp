#include "../codecs.h"

#include <stb/stb_image.h>

#include <algorithm>

#include "../orientation.h"

namespace kiln::cli {
namespace {

size_t big_endian(std::string_view bytes) {
  size_t number = 0;
  for (const unsigned char each : bytes) number = number << 8 | each;
  return number;
}

Picture decoded(std::string_view format, std::string_view bytes, int orientation) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  const auto size = static_cast<int>(std::min<size_t>(bytes.size(), INT32_MAX));
  int width = 0, height = 0, channels = 0;
  if (stbi_info_from_memory(data, size, &width, &height, &channels) == 0) fail_picture(format, "its header is damaged");
  image::check_size(width, height);
  uint8_t* samples = stbi_load_from_memory(data, size, &width, &height, &channels, 3);
  if (samples == nullptr) fail_picture(format, stbi_failure_reason());
  return turned_upright({"", width, height, {samples, stbi_image_free}}, orientation);
}

}  // namespace

Picture decode_jpeg(std::string_view bytes) {
  constexpr std::string_view exif("Exif\0\0", 6), first_scan = "\xFF\xDA", end_of_image = "\xFF\xD9";
  int orientation = 1;
  std::string_view rest = bytes.substr(2);
  while (rest.size() >= 4 && !rest.starts_with(first_scan)) {
    if (rest[0] != '\xFF' || rest[1] == '\xFF') {
      rest.remove_prefix(1);  // Padding.
      continue;
    }
    const std::string_view segment = rest.substr(2, big_endian(rest.substr(2, 2)));
    if (rest[1] == '\xE1' && segment.size() > 2 && segment.substr(2).starts_with(exif))
      orientation = orientation_in(segment.substr(2 + exif.size()));
    rest.remove_prefix(2 + segment.size());
  }
  // stb would make up the missing part.
  if (rest.find(end_of_image) == std::string_view::npos) fail_picture("JPEG", "the file is cut short");
  return decoded("JPEG", bytes, orientation);
}

Picture decode_png(std::string_view bytes) {
  constexpr size_t signature = 8, framing = 12;
  int orientation = 1;
  for (size_t at = signature; at + framing <= bytes.size(); at += framing + big_endian(bytes.substr(at, 4))) {
    if (bytes.substr(at + 4, 4) == "eXIf")
      orientation = orientation_in(bytes.substr(at + 8, big_endian(bytes.substr(at, 4))));
  }
  return decoded("PNG", bytes, orientation);
}

}  // namespace kiln::cli
