// Files that people take for a model.
#pragma once

#include <string_view>

namespace kiln {

/// Fails with what the bytes are and what to do, if they are known to be no model that Kiln reads.
void refuse_lookalikes(std::string_view bytes);

}  // namespace kiln
