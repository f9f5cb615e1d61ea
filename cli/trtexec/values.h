// The forms of trtexec's values. The caller names the flag in every failure.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "flags.h"

namespace kiln::cli::trtexec {

double number_in(std::string_view text, double least, double greatest);
int64_t count_in(std::string_view text, int64_t least, int64_t greatest);
/// "512", which counts MiB, or with B, K, M or G.
size_t bytes_in(std::string_view text);
/// "a:1,'b:0':2". A name ends at its closing quote, or else at the last colon that follows no drive's letter.
std::vector<std::pair<std::string, std::string>> pairs_in(std::string_view text);
/// "a:8x3x224x224,b:scalar".
ShapeList shapes_in(std::string_view text);
/// "fp16:chw,fp32:hwc". Of those joined by +, the first that Kiln has is taken.
std::vector<PortFormat> formats_in(std::string_view text);

}  // namespace kiln::cli::trtexec
