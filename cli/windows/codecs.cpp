#include "../codecs.h"

#include "../orientation.h"

namespace kiln::cli {
namespace {

size_t big_endian(std::string_view bytes) {
  size_t number = 0;
  for (const unsigned char each : bytes) number = number << 8 | each;
  return number;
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
  return turned_upright(StbFile("JPEG", bytes).decoded(), orientation);
}

Picture decode_png(std::string_view bytes) {
  constexpr size_t signature = 8, framing = 12;
  int orientation = 1;
  for (size_t at = signature; at + framing <= bytes.size(); at += framing + big_endian(bytes.substr(at, 4))) {
    if (bytes.substr(at + 4, 4) == "eXIf")
      orientation = orientation_in(bytes.substr(at + 8, big_endian(bytes.substr(at, 4))));
  }
  return turned_upright(StbFile("PNG", bytes).decoded(), orientation);
}

}  // namespace kiln::cli
