// The inputs that the command line gives.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "commands.h"
#include "picture.h"

namespace kiln::cli {

/// An array, a batch of images, raw bytes, or else random values of `fixed_shape`.
struct GivenInput {
  std::string file;
  std::optional<Tensor> array;
  std::vector<Picture> pictures;
  std::vector<std::string> folder_files;  ///< If `file` is a folder. One of them then fills `pictures`.
  std::optional<Blob> raw;
  std::optional<Ints> fixed_shape;  ///< Stands in for the shape of the port.

  /// The shape that it has, or takes on for the port.
  Ints shape(const Port& port, const image::Preprocessing& how) const;
  /// Unless it is pictures.
  Tensor tensor(const Port& port) const;
};

/// By the number of the input.
using Feed = std::map<size_t, GivenInput>;

/// Reads the files of `--inputs` and `--input`.
Feed read_feed(const Options& options, const std::vector<Port>& inputs);

}  // namespace kiln::cli
