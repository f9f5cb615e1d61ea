// JPEG and PNG: by libjpeg and libpng in posix/, and by stb in windows/.
#pragma once

#include <string_view>

#include "core/error.h"
#include "picture.h"

namespace kiln::cli {

/// Both give the picture upright.
Picture decode_jpeg(std::string_view bytes);
Picture decode_png(std::string_view bytes);

[[noreturn]] inline void fail_picture(std::string_view format, std::string_view why) {
  fail("cannot read this {}: {}; fetch or save it again", format, why);
}

}  // namespace kiln::cli
