#include "api/options.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/words.h"
#include "plugin/registry.h"

namespace kiln::api {
namespace {

[[noreturn]] void fail_form(const Option& option, std::string_view text) {
  fail("--{} takes a value of the form {}, not \"{}\"", option.name, option.form, text);
}

/// The position of the text among the option's choices.
int choice_in(const Option& option, std::string_view text) {
  const std::vector<std::string_view> words = parts_of(option.form, "|");
  const auto word = std::ranges::find(words, text);
  if (word == words.end()) fail("--{} is one of {}, not \"{}\"", option.name, join(words, ", "), text);
  return static_cast<int>(word - words.begin());
}

/// A tensor's name may hold an equals sign, and these values never do.
std::pair<std::string, std::string> assignment_in(const Option& option, const std::string& text) {
  const size_t sign = text.rfind('=');
  if (sign == std::string::npos || sign == 0) fail_form(option, text);
  return {text.substr(0, sign), text.substr(sign + 1)};
}

std::optional<Ints> sizes_in(std::string_view text, std::string_view separators) {
  Ints sizes;
  for (const std::string_view part : parts_of(text, separators)) {
    if (!parses_as(part, sizes.emplace_back()) || sizes.back() < 0) return std::nullopt;
  }
  return sizes;
}

void read_shape(const Option& option, const std::string& text, BuildRequest& request) {
  const auto [name, value] = assignment_in(option, text);
  const std::optional<Ints> sizes = sizes_in(value, "xX,");
  if (!sizes) fail_form(option, text);
  request.import.shapes[name] = *sizes;
}

void read_dim(const Option& option, const std::string& text, BuildRequest& request) {
  const auto [name, value] = assignment_in(option, text);
  Ints sizes = sizes_in(value, ":").value_or(Ints());
  if (sizes.size() == 1) sizes = {sizes[0], sizes[0], sizes[0]};
  if (sizes.size() != 3) fail_form(option, text);
  if (!std::ranges::is_sorted(sizes) || sizes[2] > any_size.greatest) {
    fail("--dim {}: give the least, usual and greatest size in that order, up to {}", text, any_size.greatest);
  }
  request.import.dims[name] = {sizes[0], sizes[2]};
  request.settings.options.dims[name] = {sizes[0], sizes[1], sizes[2]};
}

void read_set(const Option& option, const std::string& text, BuildRequest& request) {
  const auto [name, value] = assignment_in(option, text);
  request.import.constants[name] = value;
}

std::string path_in(const Option& option, const std::string& text) {
  if (text.empty()) fail_form(option, text);
  return text;
}

void read_plugin(const Option& /*option*/, const std::string& text, BuildRequest& request) {
  Plugins& all = request.import.plugins;
  for (const auto& definition : plugin::open_library(text)) {
    std::erase(all, definition);
    all.push_back(definition);
  }
}

BoxSelection& selection_of(BuildRequest& request) {
  return request.import.selection ? *request.import.selection : request.import.selection.emplace();
}

double fraction_in(const Option& option, const std::string& text) {
  double value = 0;
  if (parses_as(text, value) && value >= 0 && value <= 1) return value;
  fail("--{} is from 0 to 1, not \"{}\"", option.name, text);
}

void read_max_detections(const Option& option, const std::string& text, BuildRequest& request) {
  constexpr int64_t most = 1'000'000;
  const Ints count = sizes_in(text, "").value_or(Ints());
  if (count.empty() || count[0] < 1 || count[0] > most)
    fail("--{} is from 1 to {}, not \"{}\"", option.name, most, text);
  selection_of(request).max_detections = count[0];
}

void read_threads(const Option& /*option*/, const std::string& text, BuildRequest& request) {
  constexpr int most_threads = 4096;
  const Ints count = sizes_in(text, "").value_or(Ints());
  if (count.empty() || count[0] > most_threads) fail("--threads is from 0 to {}, not \"{}\"", most_threads, text);
  request.settings.device.threads = static_cast<int>(count[0]);
}

size_t bytes_in(const Option& option, const std::string& text) {
  double size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  std::string_view unit(end, text.data() + text.size());
  if (unit.ends_with('B')) unit.remove_suffix(unit.size() == 3 && unit[1] == 'i' ? 2 : 1);
  const size_t power = unit.empty() ? 0 : std::string_view("?KMGT").find(static_cast<char>(std::toupper(unit[0])));
  if (error != std::errc() || unit.size() > 1 || power == std::string_view::npos) fail_form(option, text);
  size = std::ldexp(size, 10 * static_cast<int>(power));
  if (!(size >= 1 && size < 0x1p62)) fail_form(option, text);
  return static_cast<size_t>(size);
}

bool switch_in(const Option& option, const std::string& text) {
  if (text != "0" && text != "1") fail("the option \"{}\" is 0 or 1, not \"{}\"", option.name, text);
  return text == "1";
}

void read_image_option(const Option& option, const std::string& text, BuildRequest& request) {
  request.preprocessing[strf("image.{}", option.name)] = text;
  image::Preprocessing::from(request.preprocessing);  // Refuses now what would fail with the first image.
}

using Kind = Option::Kind;

constexpr std::array option_table = std::to_array<Option>({
    {Kind::plugin, "plugin", "LIB", "A library of plugins, for a model or a plan; repeatable", read_plugin},
    {Kind::model, "shape", "NAME=8x3x224x224", "Fix an input's shape; repeatable", read_shape},
    {Kind::model, "output", "NAME", "Keep only these tensors, inner ones too, as outputs; repeatable",
     [](auto&, auto& text, auto& request) { request.import.outputs.push_back(text); }},
    {Kind::model, "set", "NAME=VALUE", "Turn an input into a constant; repeatable", read_set},
    {Kind::model, "weights", "FILE", "Darknet weights or a TensorFlow checkpoint",
     [](auto& option, auto& text, auto& request) { request.import.weights = path_in(option, text); }},
    {Kind::model, "index-type", "model|i32", "Type of the inputs and outputs that the model has as i64",
     [](auto& option, auto& text, auto& request) { request.import.narrow_indices = choice_in(option, text) == 1; }},
    {Kind::model, "no-fallback", "", "Refuse what Kiln cannot run itself",
     [](auto& option, auto& text, auto& request) { request.import.fallback = !switch_in(option, text); }},

    {Kind::build, "dim", "NAME=1:8:32", "Least, tuned-for and greatest size of a dimension; repeatable", read_dim},
    {Kind::build, "precision", "fp32|tf32|fp16|bf16|int8", "How to compute; default fp32",
     [](auto& option, auto& text, auto& request) {
       request.settings.options.precision = static_cast<Precision>(choice_in(option, text));
     }},
    {Kind::build, "io-type", "model|f16", "Type of floating-point inputs and outputs",
     [](auto& option, auto& text, auto& request) { request.settings.options.half_io = choice_in(option, text) == 1; }},
    {Kind::build, "io-layout", "model|nhwc", "Layout of inputs and outputs with four axes",
     [](auto& option, auto& text, auto& request) {
       request.settings.options.channels_last_io = choice_in(option, text) == 1;
     }},
    {Kind::build, "effort", "0|1|2|3", "How hard to tune; 0 times nothing; default 2",
     [](auto& option, auto& text, auto& request) { request.settings.options.effort = choice_in(option, text); }},
    {Kind::build, "kernels", "all|generated", "Whether vendor libraries may compete; default all",
     [](auto& option, auto& text, auto& request) {
       request.settings.options.vendor_libraries = choice_in(option, text) == 0;
     }},
    {Kind::build, "arch", "sm_86", "Also hold kernels for this architecture; repeatable; needs no GPU",
     [](auto&, auto& text, auto& request) { request.settings.architectures.push_back(text); }},
    {Kind::build, "keep-fp32", "PATTERN", "Keep the nodes so named in FP32; * stands for any text; repeatable",
     [](auto&, auto& text, auto& request) { request.settings.options.keep_fp32.push_back(text); }},
    {Kind::build, "tolerance", "0.001", "The most that outputs may be off, next to their largest value",
     [](auto& option, auto& text, auto& request) { request.settings.options.tolerance = fraction_in(option, text); }},
    {Kind::build, "save-ranges", "FILE", "Write what --calibrate finds",
     [](auto& option, auto& text, auto& request) { request.settings.save_ranges = path_in(option, text); }},
    {Kind::build, "ranges", "FILE", "Read that again, in the place of --calibrate",
     [](auto& option, auto& text, auto& request) { request.settings.ranges = path_in(option, text); }},
    {Kind::build, "memory-limit", "512M", "Bound on weights, activations and scratch together",
     [](auto& option, auto& text, auto& request) { request.settings.options.memory_limit = bytes_in(option, text); }},
    {Kind::build, "scratch-limit", "64M", "Pass over kernels that take more scratch, where another can serve",
     [](auto& option, auto& text, auto& request) { request.settings.options.scratch_limit = bytes_in(option, text); }},
    {Kind::build, "score-threshold", "0.25", "Keep a Darknet detector's boxes that score more",
     [](auto& option, auto& text, auto& request) {
       selection_of(request).score_threshold = fraction_in(option, text);
     }},
    {Kind::build, "nms-threshold", "0.45", "Drop those that overlap a better one of their class more",
     [](auto& option, auto& text, auto& request) { selection_of(request).nms_threshold = fraction_in(option, text); }},
    {Kind::build, "max-detections", "300", "The most boxes to keep for each image", read_max_detections},

    {Kind::device, "device", "auto|cpu|cuda[:N]", "Default auto: the GPU if there is one",
     [](auto&, auto& text, auto& request) { request.settings.device.device = text; }},
    {Kind::device, "threads", "N", "CPU threads; default 0, for every core", read_threads},
    {Kind::device, "timing-cache", "FILE", "Where timings are kept; default in the user's cache folder",
     [](auto&, auto& text, auto& request) { request.settings.timing_cache = text; }},

    {Kind::image, "resize", "stretch|crop|letterbox", "How an image gets the input's size; default stretch",
     read_image_option},
    {Kind::image, "filter", "NAME", "pillow-bilinear (the default), pillow-bicubic or opencv-bilinear",
     read_image_option},
    {Kind::image, "fill", "X[,Y,Z]", "The level of a letterbox's borders, from 0 to 255; default 114",
     read_image_option},
    {Kind::image, "channels", "rgb|bgr|grey", "What the network expects; default rgb", read_image_option},
    {Kind::image, "scale", "X", "Default 1/255, or 1 for an integer input", read_image_option},
    {Kind::image, "mean", "X[,Y,Z]", "Default 0", read_image_option},
    {Kind::image, "std", "X[,Y,Z]", "Default 1", read_image_option},

    {Kind::run, "find-nan", "", "Fail at the first node that makes a NaN or an infinity; slow",
     [](auto& option, auto& text, auto& request) { request.find_nan = switch_in(option, text); }},
});

}  // namespace

std::span<const Option> all_options() { return option_table; }

const Option* find_option(std::string_view name) {
  const auto found = std::ranges::find(option_table, name, &Option::name);
  return found != option_table.end() ? &*found : nullptr;
}

}  // namespace kiln::api
