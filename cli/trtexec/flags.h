// trtexec's flags, read into Kiln's terms.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "../commands.h"

namespace kiln::cli::trtexec {

/// By input. A name may hold a * for any text.
using ShapeList = std::map<std::string, Ints>;

struct PortFormat {
  DType dtype = DType::f32;
  bool channels_last = false;
};

struct Pace {
  int64_t iterations = 10;  ///< The fewest, on each stream.
  double warm_up_ms = 200;
  double seconds = 3;
  int64_t streams = 1;
  bool transfers = true;
};

struct Flags {
  Options options;
  std::string onnx, load_engine;
  bool fp16 = false, bf16 = false, int8 = false, tf32 = true, strongly_typed = false;
  ShapeList shapes, least_shapes, usual_shapes, greatest_shapes;
  std::vector<std::pair<std::string, std::string>> layer_precisions;
  bool obeys_precisions = false;
  /// One for all of that side, or one for each.
  std::vector<PortFormat> input_formats, output_formats;

  bool infers = true;
  Pace pace;
  int64_t runs_in_average = 10;
  std::vector<double> percentiles{90, 95, 99};
  bool dumps_output = false;
  std::string output_file, times_file, profile_file;
  bool verbose = false, help = false;
};

/// Fails with the name of any flag that Kiln does not know or cannot honour.
Flags read_flags(const std::vector<std::string>& words);
void print_help();

}  // namespace kiln::cli::trtexec
