#pragma once

#include "import/format.h"

namespace kiln::darknet {

extern const Format format;

}  // namespace kiln::darknet
