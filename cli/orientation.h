// Cameras store rows as the sensor gives them, and say in EXIF which way is up.
#pragma once

#include <string_view>

#include "picture.h"

namespace kiln::cli {

/// From 1 to 8. `exif` starts at its TIFF header. Whatever cannot be read gives 1, for upright, as in a viewer.
int orientation_in(std::string_view exif);

Picture turned_upright(const Picture& stored, int orientation);

}  // namespace kiln::cli
