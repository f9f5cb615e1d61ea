// How kiln.hpp calls the C ABI. Nothing here is for programs to use.
#pragma once

#include <array>
#include <charconv>
#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kiln/types.hpp"

namespace kiln::inline v1 {

namespace detail {

inline void check(kiln_status status) {
  if (status != KILN_OK) throw Error(status, kiln_last_error());
}

/// Options in the C ABI's form.
class Words {
 public:
  void add(const char* name, std::string value) { pairs_.emplace_back(name, std::move(value)); }

  template <class Enum>
  void choose(const char* name, Enum choice, const std::vector<const char*>& words) {
    add(name, words.at(static_cast<size_t>(choice)));
  }

  template <class Number>
  void add_numbers(const char* name, std::string text, const std::vector<Number>& numbers, char separator) {
    for (size_t i = 0; i < numbers.size(); ++i) {
      std::array<char, 32> digits{};
      if (i > 0) text += separator;
      text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), numbers[i]).ptr);
    }
    add(name, std::move(text));
  }

  void add_shapes(const std::map<std::string, Shape>& shapes) {
    for (const auto& [name, shape] : shapes) add_numbers("shape", name + '=', shape, 'x');
  }

  /// What building and loading have in common.
  template <class Options>
  void add_device_and_image(const Options& options) {
    add("device", options.device);
    add("threads", std::to_string(options.threads));
    if (options.timing_cache) add("timing-cache", *options.timing_cache);
    const Preprocessing& how = options.preprocessing;
    if (how.resize) choose("resize", *how.resize, {"stretch", "crop", "letterbox"});
    if (how.filter) choose("filter", *how.filter, {"pillow-bilinear", "pillow-bicubic", "opencv-bilinear"});
    if (!how.fill.empty()) add_numbers("fill", "", how.fill, ',');
    if (how.channels) choose("channels", *how.channels, {"rgb", "bgr", "grey"});
    if (how.scale) add_numbers<double>("scale", "", {*how.scale}, ',');
    if (!how.mean.empty()) add_numbers("mean", "", how.mean, ',');
    if (!how.std.empty()) add_numbers("std", "", how.std, ',');
  }

  std::vector<const char*> list() const {
    std::vector<const char*> words;
    for (const auto& [name, value] : pairs_) words.insert(words.end(), {name, value.c_str()});
    words.push_back(nullptr);
    return words;
  }

 private:
  std::vector<std::pair<const char*, std::string>> pairs_;
};

inline Words words_of(const LoadOptions& options) {
  Words words;
  words.add_shapes(options.shapes);
  for (const std::string& name : options.outputs) words.add("output", name);
  for (const auto& [name, value] : options.constants) words.add("set", name + '=' + value);
  if (!options.weights.empty()) words.add("weights", options.weights);
  for (const std::string& path : options.plugins) words.add("plugin", path);
  if (!options.fallback) words.add("no-fallback", "1");
  if (options.index_type == IndexType::i32) words.add("index-type", "i32");
  return words;
}

/// Carries a callback's exception round the library, which it must not pass through.
struct Relay {
  const Logger& logger;
  std::exception_ptr thrown{};

  template <class Call>
  static bool call(void* user, const Call& callback) noexcept {
    auto& relay = *static_cast<Relay*>(user);
    try {
      return !relay.thrown && callback(relay.logger);
    } catch (...) {
      relay.thrown = std::current_exception();
      return false;
    }
  }
  static void message(void* user, kiln_severity severity, const char* text) {
    call(user, [&](const Logger& to) {
      to.on_message(static_cast<Severity>(severity), text);
      return true;
    });
  }
  static int progress(void* user, const char* stage, size_t done, size_t total) {
    return call(user, [&](const Logger& to) { return !to.on_progress || to.on_progress(stage, done, total); }) ? 1 : 0;
  }
};

/// Owns what `create(leading..., options, logger, &handle)` makes.
template <class Handle, class Create, class... Leading>
std::shared_ptr<Handle> make(void (*destroy)(Handle*), const Words& words, const Logger& logger, Create create,
                             Leading... leading) {
  Relay relay{logger};
  const kiln_logger callbacks{sizeof(kiln_logger), &relay, logger.on_message ? Relay::message : nullptr,
                              Relay::progress};
  Handle* handle = nullptr;
  const kiln_status status = create(leading..., words.list().data(), &callbacks, &handle);
  std::shared_ptr<Handle> owner(handle, destroy);
  if (relay.thrown) std::rethrow_exception(relay.thrown);
  check(status);
  return owner;
}

/// What `function(leading..., &result)` gives.
template <class Result, class Function, class... Leading>
Result result_of(Function function, Leading... leading) {
  Result result{};
  check(function(leading..., &result));
  return result;
}

template <class Handle, class Count, class Describe>
std::vector<Port> ports(const Handle* handle, kiln_side side, Count count, Describe describe) {
  std::vector<Port> all(count(handle, side));
  for (size_t index = 0; index < all.size(); ++index) {
    kiln_port port{};
    port.size = sizeof port;
    check(describe(handle, side, index, &port));
    const int32_t axes = port.rank < 0 ? 0 : port.rank;
    all[index] = {port.name, static_cast<DType>(port.dtype), Shape(port.shape, port.shape + axes),
                  std::vector<std::string>(port.dim_names, port.dim_names + axes), port.rank < 0};
  }
  return all;
}

template <std::ranges::contiguous_range Values>
size_t bytes_of(const Values& values) {
  return std::ranges::size(values) * sizeof(std::ranges::range_value_t<Values>);
}

template <class Create, class... Source>
std::vector<Finding> findings(const LoadOptions& options, Create create, Source... source) {
  const auto report = make(kiln_report_destroy, words_of(options), options.logger, create, source...);
  std::vector<Finding> all(kiln_report_count(report.get()));
  for (size_t index = 0; index < all.size(); ++index) {
    kiln_finding finding{};
    finding.size = sizeof finding;
    check(kiln_report_finding(report.get(), index, &finding));
    all[index] = {static_cast<Severity>(finding.severity), finding.node, finding.op, finding.message};
  }
  return all;
}

inline kiln_image across(const Image& image) {
  return {sizeof(kiln_image), image.pixels,  image.width,
          image.height,       image.pitch,   static_cast<kiln_pixel_format>(image.format),
          image.palette,      image.colours, image.chroma_pitch,
          image.chroma};
}

/// An input that the sample lacks gets a single byte, which the library refuses by its name.
inline int read_sample(void* samples, size_t number, const char* input, kiln_tensor* tensor, kiln_image* image) {
  const Sample& sample = (*static_cast<const std::vector<Sample>*>(samples))[number];
  const auto found = sample.find(input);
  if (found == sample.end()) {
    *tensor = {tensor->size, KILN_U8, 0, nullptr, input, 1};
  } else if (const SampleInput& given = found->second; given.image) {
    *image = across(*given.image);
  } else {
    *tensor = {tensor->size,
               static_cast<kiln_dtype>(given.dtype),
               static_cast<int32_t>(given.shape.size()),
               given.shape.data(),
               given.bytes.data(),
               given.bytes.size()};
  }
  return 1;
}

}  // namespace detail

}  // namespace kiln::inline v1
