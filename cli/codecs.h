// JPEG and PNG: by libjpeg and libpng in posix/, and by stb in windows/.
#pragma once

#include <string_view>

#include "core/error.h"
#include "picture.h"

namespace kiln::cli {

/// Both give the picture upright.
Picture decode_jpeg(std::string_view bytes);
Picture decode_png(std::string_view bytes);

/// An image for stb, whose header has been read and whose size has been checked.
struct StbFile {
  StbFile(std::string_view its_format, std::string_view bytes);
  Picture decoded() const;

  std::string_view format;
  const uint8_t* data;
  int size;
  int64_t width = 0, height = 0;
};

[[noreturn]] inline void fail_picture(std::string_view format, std::string_view why) {
  fail("cannot read this {}: {}; fetch or save it again", format, why);
}

}  // namespace kiln::cli
