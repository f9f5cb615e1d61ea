// What --calibrate names.
#pragma once

#include <memory>
#include <string>

#include "compile/samples.h"
#include "import/import.h"

namespace kiln::cli {

/// An .npz of arrays keyed by input, or a folder of such files, of .npy files or of images. They are read one
/// at a time. An image that cannot be read is skipped with a warning.
std::shared_ptr<const Samples> read_samples(const std::string& path, const ImportOptions& options, const Log& log);

}  // namespace kiln::cli
