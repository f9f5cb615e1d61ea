// Options as text. The command line and the C ABI have the same ones, under the same names.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compile/build.h"
#include "image/preprocess.h"
#include "import/import.h"

namespace kiln::api {

/// All that a user can say about a build.
struct BuildRequest {
  ImportOptions import;
  BuildSettings settings;
  image::Settings preprocessing;
  bool find_nan = false;  ///< A run is to fail at the first node that makes a NaN or an infinity.
};

struct Option {
  /// Only a build can follow `model` and `build`. The others also apply to loading a plan.
  enum class Kind : uint8_t { plugin, model, build, device, image, run };
  Kind kind;
  std::string_view name;
  std::string_view form;  ///< An example of a value, or the choices. Empty for a switch.
  std::string_view help;
  /// Fails if the text is no value for this option.
  void (*read)(const Option& option, const std::string& text, BuildRequest& request);
};

std::span<const Option> all_options();
/// Null if there is none of that name.
const Option* find_option(std::string_view name);

}  // namespace kiln::api
