#include "feed.h"

#include <algorithm>
#include <map>
#include <random>

#include "core/files.h"
#include "core/paths.h"
#include "folder.h"
#include "numpy.h"

namespace kiln::cli {
namespace {

std::string_view hint_for_pixels(const Type& type) {
  const bool likely = is_floating(type.dtype) && image::holds_images(type);
  return likely ? "; pixels are preprocessed only if they come as an image file, or through set_image" : "";
}

/// The size of the file settles one open axis.
Ints shape_of_raw(const Type& type, size_t bytes) {
  Ints shape;
  for (const Dim& dim : type.shape) shape.push_back(dim.is_constant() ? dim.value() : 1);
  const size_t unit = element_count(shape) * size_of(type.dtype);
  const auto open = [](const Dim& dim) { return !dim.is_constant(); };
  const auto open_axes = std::ranges::count_if(type.shape, open);
  if (open_axes > 1) fail("raw bytes cannot tell the shape of {}; give --shape, or an .npy file", type.text());
  if (open_axes == 0 ? bytes != unit : unit == 0 || bytes % unit != 0) {
    fail("{} takes {}{} bytes, but the file has {}; give raw bytes of that type, an .npy file or an image{}",
         type.text(), open_axes == 0 ? "" : "a multiple of ", unit, bytes, hint_for_pixels(type));
  }
  if (open_axes == 1) {
    shape[std::ranges::find_if(type.shape, open) - type.shape.begin()] = static_cast<int64_t>(bytes / unit);
  }
  return shape;
}

/// The first image that can be read stands for all, in the smallest batch that the input takes.
GivenInput read_folder(const std::string& path, const Port& port, const Options& options) {
  if (!options.save_file.empty())
    fail("{}: is a folder, whose results are printed as JSON lines; leave --save out", path);
  GivenInput given{.file = path, .folder_files = pictures_in(path, options.draw_folder)};
  const int64_t batch = api::least_batch(port);
  std::optional<Failure> first_failure;
  for (const std::string& file : given.folder_files) {
    try {
      given.pictures.assign(batch, read_picture(file));
      return given;
    } catch (const Failure& failure) {
      if (!first_failure) first_failure = failure;
    }
  }
  throw first_failure->within(strf("{}: none of its images can be read", path));
}

GivenInput read_input(const std::string& path) {
  const Blob bytes = map_file(path);
  return api::at_place(path, [&] {
    GivenInput given{.file = path};
    if (looks_like_npy(bytes.view())) {
      given.array = read_npy(bytes);
    } else if (std::optional<Picture> picture = decode_picture(bytes.view())) {
      given.pictures.emplace_back(std::move(*picture)).file = path;
    } else if (path.ends_with(".npz")) {
      fail("is an archive of arrays; give it as --inputs FILE");
    } else if (named_as_a_picture(path) ||
               extension_of(path) == ".npy") {  // Never meant as raw bytes, even if it fits.
      fail("is not a JPEG, PNG, BMP or NumPy array; convert it to one of those");
    } else {
      given.raw = bytes;
    }
    return given;
  });
}

/// Both a name and a path may hold an equals sign.
std::pair<size_t, std::string> input_and_path(const std::string& text, const std::vector<Port>& inputs) {
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (text.starts_with(inputs[index].name + '=')) return {index, text.substr(inputs[index].name.size() + 1)};
  }
  const size_t sign = text.find('=');
  if (sign != std::string::npos && !path_exists(text)) {
    return {api::port_named(inputs, text.substr(0, sign), "input"), text.substr(sign + 1)};
  }
  if (inputs.size() != 1) {
    fail("the network has {} inputs [{}]; say which one \"{}\" is with --input NAME=FILE", inputs.size(),
         join(inputs, ", ", [](const Port& port) { return port.name; }), text);
  }
  return {0, text};
}

/// Floats are normally distributed. All else is 0 or 1, which suits both indices and masks.
Tensor random_tensor(DType dtype, const Ints& shape) {
  Tensor tensor(DType::f32, shape);
  std::minstd_rand source(1);
  std::normal_distribution<float> normal;
  for (float& value : tensor.mutable_values<float>()) {
    value = normal(source);
    if (!is_floating(dtype)) value = value > 0 ? 1 : 0;
  }
  return tensor.converted(dtype);
}

bool is_batch(const GivenInput& given) { return !given.pictures.empty() && given.folder_files.empty(); }

Type type_of(const GivenInput& given, const Port& port) {
  return {port.type.dtype, given.fixed_shape ? to_shape(*given.fixed_shape) : port.type.shape};
}

std::string place_of(const GivenInput& given, const Port& port) {
  return strf("{}: input \"{}\"", given.file, port.name);
}

/// With or without TensorFlow's ":0".
bool is_set(const std::string& name, const ImportOptions& options) {
  const std::string other = name.ends_with(":0") ? name.substr(0, name.size() - 2) : name + ":0";
  return options.constants.contains(name) || options.constants.contains(other);
}

}  // namespace

Ints GivenInput::shape(const Port& port, const image::Preprocessing& how) const {
  if (array && array->dtype() == DType::u8) tensor(port);  // Pixels get their advice whatever their shape.
  return api::at_place(place_of(*this, port), [&] {
    if (array) return array->shape();
    if (!pictures.empty()) return image::shape_for(pixels_of(pictures), type_of(*this, port), how);
    return raw ? shape_of_raw(type_of(*this, port), raw->size) : fixed_shape.value();
  });
}

Tensor GivenInput::tensor(const Port& port) const {
  const DType dtype = port.type.dtype;
  return api::at_place(place_of(*this, port), [&] {
    if (raw) return Tensor(dtype, shape_of_raw(type_of(*this, port), raw->size), *raw);
    if (!array) return random_tensor(dtype, fixed_shape.value());
    if (fixed_shape && *fixed_shape != array->shape()) {
      fail("--shape says [{}], but the array is {}; leave --shape out", join(*fixed_shape, ", "), array->type().text());
    }
    if (dtype == DType::bf16 && array->dtype() == DType::f32) return array->converted(dtype);  // NumPy has no BF16.
    if (array->dtype() != dtype) {
      fail("the network takes the type {}, but the array is {}; convert it with astype{}", port.type.text(),
           array->type().text(), array->dtype() == DType::u8 ? hint_for_pixels(port.type) : "");
    }
    return *array;
  });
}

Feed read_feed(const Options& options, const std::vector<Port>& inputs) {
  Feed feed;
  const std::string& archive = options.inputs_archive;
  std::map<std::string_view, size_t> by_name;
  for (size_t index = 0; index < inputs.size(); ++index) by_name.emplace(inputs[index].name, index);
  for (const auto& member : archive.empty() ? NamedTensors() : read_npz(archive)) {
    if (is_set(member.first, options.request.import)) continue;
    const size_t index = by_name.contains(member.first)
                             ? by_name.at(member.first)
                             : api::at_place(archive, [&] { return api::port_named(inputs, member.first, "input"); });
    feed[index] = {.file = archive, .array = member.second};
  }
  for (const std::string& text : options.input_files) {
    const auto [index, path] = api::at_place(options.file, [&] { return input_and_path(text, inputs); });
    GivenInput given = is_folder(path) ? read_folder(path, inputs[index], options) : read_input(path);
    const auto earlier = feed.find(index);
    if (earlier == feed.end()) {
      feed[index] = std::move(given);
    } else if (is_batch(given) && is_batch(earlier->second)) {
      earlier->second.pictures.push_back(std::move(given.pictures[0]));
    } else {
      fail("input \"{}\" is given by both {} and {}; only image files add up to a batch", inputs[index].name,
           earlier->second.file, path);
    }
  }
  if (std::ranges::count_if(feed, [](const auto& given) { return !given.second.folder_files.empty(); }) > 1) {
    fail("{}: only one input can take a folder; give the others a file each", options.file);
  }
  return feed;
}

}  // namespace kiln::cli
