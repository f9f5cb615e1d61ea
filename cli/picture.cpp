#include "picture.h"

#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <memory>

// After <cstdio>, which jpeglib.h needs and does not include.
#include <jpeglib.h>
#include <png.h>
#include <stb/stb_image.h>

#include <jerror.h>

#include "core/error.h"

namespace kiln::cli {
namespace {

constexpr int64_t most_pixels = int64_t{1} << 28;

[[noreturn]] void fail_picture(std::string_view format, std::string_view why) {
  fail("cannot read this {}: {}; fetch or save it again", format, why);
}

void check_picture_size(int64_t width, int64_t height) {
  if (width < 1 || height < 1 || width > most_pixels / height) {
    fail("the image is {}x{}, and must have from 1 to {} pixels; scale it down", width, height, most_pixels);
  }
}

void make_room(Picture& picture, int64_t width, int64_t height, int channels) {
  check_picture_size(width, height);
  picture = {width, height, channels == 4 ? image::PixelFormat::rgba8 : image::PixelFormat::rgb8,
             std::vector<uint8_t>(width * height * channels)};
}

/// libjpeg and libpng leave by longjmp, so all that has a destructor lives out here.
struct Decoder {
  std::jmp_buf escape{};
  std::array<char, JMSG_LENGTH_MAX> message{};
  std::string_view unread;
  Picture picture;
};

[[noreturn]] void leave_jpeg(j_common_ptr jpeg) {
  auto& decoder = *static_cast<Decoder*>(jpeg->client_data);
  jpeg->err->format_message(jpeg, decoder.message.data());
  std::longjmp(decoder.escape, 1);
}

void read_jpeg(jpeg_decompress_struct& jpeg, Decoder& decoder) {
  if (setjmp(decoder.escape) != 0) fail_picture("JPEG", decoder.message.data());
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, reinterpret_cast<const uint8_t*>(decoder.unread.data()), decoder.unread.size());
  jpeg_read_header(&jpeg, TRUE);
  const bool inks = jpeg.out_color_space == JCS_CMYK;
  if (!inks) jpeg.out_color_space = JCS_RGB;
  make_room(decoder.picture, jpeg.image_width, jpeg.image_height, inks ? 4 : 3);
  jpeg_start_decompress(&jpeg);
  std::vector<uint8_t>& samples = decoder.picture.samples;
  while (jpeg.output_scanline < jpeg.output_height) {
    uint8_t* row = samples.data() + jpeg.output_scanline * decoder.picture.pixels().pitch;
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  // Inks are stored inverted: each sample is the share of light that gets through.
  for (size_t i = 0; inks && i < samples.size(); ++i) samples[i] = (samples[i] * samples[i | 3] + 127) / 255;
}

Picture decode_jpeg(std::string_view bytes) {
  Decoder decoder{.unread = bytes};
  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{};
  jpeg.client_data = &decoder;
  jpeg.err = jpeg_std_error(&errors);
  errors.error_exit = leave_jpeg;
  errors.emit_message = [](j_common_ptr state, int /*level*/) {
    // libjpeg would only warn, and make up the missing part.
    if (state->err->msg_code == JWRN_JPEG_EOF || state->err->msg_code == JWRN_HIT_MARKER) leave_jpeg(state);
  };
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(&jpeg, jpeg_destroy_decompress);
  read_jpeg(jpeg, decoder);
  return std::move(decoder.picture);
}

[[noreturn]] void leave_png(png_structp png, const char* message) {
  auto& decoder = *static_cast<Decoder*>(png_get_error_ptr(png));
  std::snprintf(decoder.message.data(), decoder.message.size(), "%s", message);
  std::longjmp(decoder.escape, 1);
}

void feed_png(png_structp png, png_bytep to, size_t size) {
  std::string_view& unread = static_cast<Decoder*>(png_get_io_ptr(png))->unread;
  if (size > unread.size()) png_error(png, "the file is cut short");
  std::memcpy(to, unread.data(), size);
  unread.remove_prefix(size);
}

struct PngReader {
  png_structp png = nullptr;
  png_infop info = nullptr;
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }
};

/// Takes the samples as stored. libpng's simplified interface would correct gamma, which training pipelines do not.
void read_png(PngReader& reader, Decoder& decoder) {
  if (setjmp(decoder.escape) != 0) fail_picture("PNG", decoder.message.data());
  reader.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &decoder, leave_png, [](png_structp, const char*) {});
  reader.info = png_create_info_struct(reader.png);
  if (reader.info == nullptr) throw std::bad_alloc();
  png_set_read_fn(reader.png, &decoder, feed_png);
  png_read_info(reader.png, reader.info);
  Picture& picture = decoder.picture;
  make_room(picture, png_get_image_width(reader.png, reader.info), png_get_image_height(reader.png, reader.info), 3);
  png_set_expand(reader.png);
  png_set_strip_16(reader.png);
  png_set_strip_alpha(reader.png);
  png_set_gray_to_rgb(reader.png);
  const int passes = png_set_interlace_handling(reader.png);
  png_read_update_info(reader.png, reader.info);
  for (int64_t row = 0; row < passes * picture.height; ++row) {
    png_read_row(reader.png, picture.samples.data() + row % picture.height * picture.pixels().pitch, nullptr);
  }
}

Picture decode_png(std::string_view bytes) {
  Decoder decoder{.unread = bytes};
  PngReader reader;
  read_png(reader, decoder);
  return std::move(decoder.picture);
}

template <class T>
T field_at(std::string_view bytes, size_t offset) {
  T value{};
  if (offset + sizeof(T) <= bytes.size()) std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

/// Two letters are too little to tell it from raw bytes, so the size of the second header is tested too.
bool looks_like_bmp(std::string_view bytes) {
  const auto header = field_at<uint32_t>(bytes, 14);
  return bytes.starts_with("BM") && header >= 12 && header <= 124;
}

Picture decode_bmp(std::string_view bytes) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  const auto size = static_cast<int>(std::min<size_t>(bytes.size(), INT32_MAX));
  int width = 0, height = 0, channels = 0;
  if (stbi_info_from_memory(data, size, &width, &height, &channels) == 0) {
    fail_picture("BMP", "it is damaged or compressed");
  }
  const int64_t rows = std::abs(int64_t{height});
  check_picture_size(width, rows);
  // stb reads zeros past the end.
  const auto bits = field_at<uint16_t>(bytes, field_at<uint32_t>(bytes, 14) == 12 ? 24 : 28);
  if (field_at<uint32_t>(bytes, 10) + (int64_t{width} * bits + 31) / 32 * 4 * rows > int64_t{size} + 3) {
    fail_picture("BMP", "the file is cut short");
  }
  const std::unique_ptr<uint8_t, void (*)(void*)> samples(
      stbi_load_from_memory(data, size, &width, &height, &channels, 3), stbi_image_free);
  if (!samples) fail_picture("BMP", stbi_failure_reason());
  return {width, height, image::PixelFormat::rgb8, {samples.get(), samples.get() + int64_t{3} * width * height}};
}

}  // namespace

std::optional<Picture> decode_picture(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xD8\xFF")) return decode_jpeg(bytes);
  if (bytes.starts_with("\x89PNG")) return decode_png(bytes);
  if (looks_like_bmp(bytes)) return decode_bmp(bytes);
  return std::nullopt;
}

}  // namespace kiln::cli
