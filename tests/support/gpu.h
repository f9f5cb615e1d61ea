#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"

namespace kiln::testing {

/// The first GPU. Null if it cannot be opened, with the reason in `why`.
std::shared_ptr<Device> try_open_cuda(std::string* why = nullptr);

}  // namespace kiln::testing
