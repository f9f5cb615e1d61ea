// Protobuf's text form, as in a .pbtxt. It is turned into the binary form, so that one reader serves both.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "import/tensorflow/proto.h"

namespace kiln::tensorflow {

/// What the text holds, by its first field.
std::optional<Container> container_of_text(std::string_view text);
/// Leaves out the fields that inference does not need. A failure names the line.
std::string binary_form(std::string_view text, Container container);

/// The latest checkpoint that a file named "checkpoint" lists; none for any other text.
std::optional<std::string> latest_checkpoint(std::string_view text);

}  // namespace kiln::tensorflow
