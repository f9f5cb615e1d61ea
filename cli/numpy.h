// NumPy's files: .npy holds one array, and .npz is a zip of them.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/tensor.h"

namespace kiln::cli {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

bool looks_like_npy(std::string_view bytes);
/// An archive's members lie at any address, so that aligning one mostly takes a copy of it.
enum class Alignment : uint8_t { natural, any };
/// Shares the bytes where it can.
Tensor read_npy(const Blob& bytes, Alignment alignment = Alignment::natural);

NamedTensors read_npz(const std::string& path, Alignment alignment = Alignment::natural);
/// BF16 is widened to FP32.
void write_npz(const std::string& path, const NamedTensors& tensors);

}  // namespace kiln::cli
