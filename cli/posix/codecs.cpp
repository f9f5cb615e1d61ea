#include "../codecs.h"

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <memory>

// After <cstdio>, which jpeglib.h needs and does not include.
#include <jpeglib.h>
#include <png.h>

#include <jerror.h>

#include "../orientation.h"

namespace kiln::cli {
namespace {

/// libjpeg and libpng leave by longjmp, so all that has a destructor lives out here.
struct Decoder {
  std::jmp_buf escape{};
  std::array<char, JMSG_LENGTH_MAX> message{};
  std::string_view unread;
  Picture picture;
  std::vector<uint8_t> inks;  ///< One row of them.
  int orientation = 1;
};

[[noreturn]] void leave_jpeg(j_common_ptr jpeg) {
  auto& decoder = *static_cast<Decoder*>(jpeg->client_data);
  jpeg->err->format_message(jpeg, decoder.message.data());
  std::longjmp(decoder.escape, 1);
}

/// Each scan of a progressive JPEG is a pass over the whole image, however few bytes it has.
void limit_scans(j_common_ptr jpeg) {
  constexpr int most_scans = 100;
  if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number <= most_scans) return;
  auto& decoder = *static_cast<Decoder*>(jpeg->client_data);
  std::snprintf(decoder.message.data(), decoder.message.size(), "it has more than %d scans", most_scans);
  std::longjmp(decoder.escape, 1);
}

int jpeg_orientation(const jpeg_decompress_struct& jpeg) {
  constexpr std::string_view name("Exif\0\0", 6);
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(name)) return orientation_in(data.substr(name.size()));
  }
  return 1;
}

void read_jpeg(jpeg_decompress_struct& jpeg, jpeg_progress_mgr& progress, Decoder& decoder) {
  if (setjmp(decoder.escape) != 0) fail_picture("JPEG", decoder.message.data());
  jpeg_create_decompress(&jpeg);
  jpeg.progress = &progress;
  jpeg_mem_src(&jpeg, reinterpret_cast<const uint8_t*>(decoder.unread.data()), decoder.unread.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, UINT16_MAX);
  jpeg_read_header(&jpeg, TRUE);
  decoder.orientation = jpeg_orientation(jpeg);
  decoder.picture = Picture::blank(jpeg.image_width, jpeg.image_height);
  std::vector<uint8_t>& inks = decoder.inks;
  if (jpeg.out_color_space == JCS_CMYK) {
    inks.resize(4 * decoder.picture.width);
  } else {
    jpeg.out_color_space = JCS_RGB;
  }
  jpeg_start_decompress(&jpeg);
  while (jpeg.output_scanline < jpeg.output_height) {
    uint8_t* row = decoder.picture.at(0, jpeg.output_scanline);
    uint8_t* decoded = inks.empty() ? row : inks.data();
    jpeg_read_scanlines(&jpeg, &decoded, 1);
    // Inks are stored inverted: each sample is the share of light that gets through.
    for (size_t i = 0; i < inks.size(); ++i) {
      if (i % 4 < 3) *row++ = (inks[i] * inks[i | 3] + 127) / 255;
    }
  }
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
  png_set_user_limits(reader.png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Ours are lower, and say what to do.
  png_read_info(reader.png, reader.info);
  Picture& picture = decoder.picture;
  picture = Picture::blank(png_get_image_width(reader.png, reader.info), png_get_image_height(reader.png, reader.info));
  png_uint_32 exif_bytes = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(reader.png, reader.info, &exif_bytes, &exif) != 0) {
    decoder.orientation = orientation_in({reinterpret_cast<const char*>(exif), exif_bytes});
  }
  png_set_expand(reader.png);
  png_set_strip_16(reader.png);
  png_set_strip_alpha(reader.png);
  png_set_gray_to_rgb(reader.png);
  const int passes = png_set_interlace_handling(reader.png);
  png_read_update_info(reader.png, reader.info);
  for (int64_t row = 0; row < passes * picture.height; ++row) {
    png_read_row(reader.png, picture.at(0, row % picture.height), nullptr);
  }
}

}  // namespace

Picture decode_jpeg(std::string_view bytes) {
  Decoder decoder{.unread = bytes};
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{limit_scans};
  jpeg_decompress_struct jpeg{};
  jpeg.client_data = &decoder;
  jpeg.err = jpeg_std_error(&errors);
  errors.error_exit = leave_jpeg;
  errors.emit_message = [](j_common_ptr state, int /*level*/) {
    // libjpeg would only warn, and make up the missing part.
    constexpr std::array<int, 4> losses{JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC};
    if (std::ranges::count(losses, state->err->msg_code) > 0) leave_jpeg(state);
  };
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(&jpeg, jpeg_destroy_decompress);
  read_jpeg(jpeg, progress, decoder);
  return turned_upright(decoder.picture, decoder.orientation);
}

Picture decode_png(std::string_view bytes) {
  Decoder decoder{.unread = bytes};
  PngReader reader;
  read_png(reader, decoder);
  return turned_upright(decoder.picture, decoder.orientation);
}

}  // namespace kiln::cli
