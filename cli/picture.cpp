#include "picture.h"

#include <stb/stb_image.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "codecs.h"
#include "core/files.h"
#include "core/paths.h"
#include "core/words.h"

namespace kiln::cli {
namespace {

template <class T>
T field_at(std::string_view bytes, size_t offset) {
  T value{};
  if (offset + sizeof(T) <= bytes.size()) std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

constexpr std::string_view jpeg_start = "\xFF\xD8\xFF";
constexpr std::string_view png_start = "\x89PNG";

/// Two letters are too little to tell it from raw bytes, so the size of the second header is tested too.
bool looks_like_bmp(std::string_view bytes) {
  const auto header = field_at<uint32_t>(bytes, 14);
  return bytes.starts_with("BM") && header >= 12 && header <= 124;
}

Picture decode_bmp(std::string_view bytes) {
  const bool oldest_header = field_at<uint32_t>(bytes, 14) == 12;
  if (const auto method = field_at<uint32_t>(bytes, 30); !oldest_header && (method == 1 || method == 2)) {
    fail("this BMP is run-length encoded; save it without compression, or as a PNG");
  }
  const StbFile file("BMP", bytes);
  // stb reads zeros past the end.
  const auto bits = field_at<uint16_t>(bytes, oldest_header ? 24 : 28);
  if (field_at<uint32_t>(bytes, 10) + (file.width * bits + 31) / 32 * 4 * file.height > int64_t{file.size} + 3) {
    fail_picture("BMP", "the file is cut short");
  }
  return file.decoded();
}

}  // namespace

StbFile::StbFile(std::string_view its_format, std::string_view bytes)
    : format(its_format),
      data(reinterpret_cast<const uint8_t*>(bytes.data())),
      size(static_cast<int>(std::min<size_t>(bytes.size(), INT32_MAX))) {
  int columns = 0, rows = 0, channels = 0;
  if (stbi_info_from_memory(data, size, &columns, &rows, &channels) == 0) fail_picture(format, "its header is damaged");
  width = columns;
  height = std::abs(int64_t{rows});  // Negative in a top-down BMP.
  image::check_size(width, height);
}

Picture StbFile::decoded() const {
  int columns = 0, rows = 0, channels = 0;
  uint8_t* samples = stbi_load_from_memory(data, size, &columns, &rows, &channels, 3);
  if (samples == nullptr) fail_picture(format, stbi_failure_reason());
  return {"", columns, rows, {samples, stbi_image_free}};
}

Picture Picture::blank(int64_t width, int64_t height) {
  image::check_size(width, height);
  const std::shared_ptr<std::byte> memory = allocate_host(3 * width * height);
  return {"", width, height, {memory, reinterpret_cast<uint8_t*>(memory.get())}};
}

std::vector<image::Pixels> pixels_of(const std::vector<Picture>& pictures) {
  std::vector<image::Pixels> pixels(pictures.size());
  std::ranges::transform(pictures, pixels.begin(), &Picture::pixels);
  return pixels;
}

std::optional<Picture> decode_picture(std::string_view bytes) {
  if (bytes.starts_with(jpeg_start)) return decode_jpeg(bytes);
  if (bytes.starts_with(png_start)) return decode_png(bytes);
  if (looks_like_bmp(bytes)) return decode_bmp(bytes);
  return std::nullopt;
}

Picture read_picture(const std::string& path) {
  const Blob bytes = map_file(path);
  try {
    std::optional<Picture> picture = decode_picture(bytes.view());
    if (!picture) fail("is not a JPEG, PNG or BMP; convert it to one of those");
    picture->file = path;
    return *picture;
  } catch (const Failure& failure) {
    throw failure.within(path);
  }
}

std::string extension_of(const std::string& path) {
  const size_t dot = path.rfind('.');
  return dot != std::string::npos && dot >= folder_prefix(path).size() ? lower_case(path.substr(dot)) : "";
}

bool starts_as_a_picture(const std::string& path) {
  try {
    const Blob bytes = map_file(path);
    return bytes.view().starts_with(jpeg_start) || bytes.view().starts_with(png_start) || looks_like_bmp(bytes.view());
  } catch (const Failure&) {
    return false;
  }
}

bool named_as_a_picture(const std::string& path) {
  constexpr std::array endings{".jpg", ".jpeg", ".jpe", ".jfif", ".png",  ".bmp",
                               ".gif", ".webp", ".tif", ".tiff", ".heic", ".avif"};
  return std::ranges::count(endings, extension_of(path)) > 0;
}

}  // namespace kiln::cli
