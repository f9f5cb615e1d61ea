#include "samples.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <utility>
#include <vector>

#include "api/steps.h"
#include "core/files.h"
#include "folder.h"
#include "numpy.h"
#include "picture.h"

namespace kiln::cli {
namespace {

bool is_array_file(const std::string& path) { return extension_of(path) == ".npz" || extension_of(path) == ".npy"; }

/// The arrays of a file hold several samples if the network takes a smaller batch than they have.
struct ArrayFile {
  std::string path;
  NamedTensors arrays;

  int64_t rows() const {
    const auto first = std::ranges::find_if(arrays, [](const auto& each) { return !each.second.shape().empty(); });
    return first != arrays.end() ? first->second.shape()[0] : 1;
  }

  /// The batch that starts at `row`; false if none does.
  bool feed(int64_t row, runtime::Context& context) const {
    const std::vector<Port>& inputs = context.engine().inputs();
    std::vector<const Tensor*> given(inputs.size());
    for (const auto& [name, array] : arrays) {
      if (name.empty() && inputs.size() != 1) fail("the network has {} inputs, so give .npz files", inputs.size());
      given[name.empty() ? 0 : api::port_named(inputs, name, "input")] = &array;
    }
    int64_t batch = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (given[i] == nullptr) fail("it has no array for input \"{}\" {}", inputs[i].name, inputs[i].type.text());
      if (batch == 0 && given[i]->shape().size() > inputs[i].type.shape.size()) batch = 1;
      if (batch == 0 && inputs[i].type.rank() > 0) batch = usual_batch(inputs[i], context.engine());
    }
    batch = std::clamp<int64_t>(batch, 1, std::max<int64_t>(rows(), 1));
    if (row % batch != 0) return false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      api::set_tensor(context, i, part_of(*given[i], inputs[i].type, std::min(row, rows() - batch), batch));
    }
    return true;
  }

  int64_t usual_batch(const Port& input, const runtime::Engine& engine) const {
    const Dim& size = input.type.shape[0];
    const auto name = size.symbol_name();
    if (name) return engine.dims().at(*name).usual;
    return size.is_constant() ? size.value() : rows();
  }

  /// An array with one more axis than the input is a stack of whole inputs.
  Tensor part_of(const Tensor& array, const Type& input, int64_t row, int64_t batch) const {
    Ints shape = array.shape();
    Tensor part = array;
    if (!shape.empty() && shape[0] == rows() && rows() > 0) {
      const size_t bytes = array.bytes().size / rows();
      shape[0] = batch;
      if (shape.size() > input.shape.size()) shape.erase(shape.begin());
      part = Tensor(array.dtype(), shape, array.bytes().slice(row * bytes, batch * bytes));
    }
    return is_floating(input.dtype) && is_floating(array.dtype()) ? part.converted(input.dtype) : part;
  }
};

void feed_picture(const std::string& path, runtime::Context& context, const image::Preprocessing& how) {
  const std::vector<Port>& inputs = context.engine().inputs();
  if (inputs.size() != 1) fail("the network has {} inputs, so images are not enough; give .npz files", inputs.size());
  const Picture picture = read_picture(path);
  context.set_images(0, std::vector(api::least_batch(inputs[0]), picture.pixels()), how);
}

}  // namespace

std::shared_ptr<const Samples> read_samples(const std::string& path, const ImportOptions& options) {
  std::vector<std::string> files{path};
  if (is_folder(path)) {
    files.clear();
    for (const auto& entry : std::filesystem::directory_iterator(path)) {
      if (is_array_file(entry.path()) && !entry.path().filename().string().starts_with('.'))
        files.push_back(entry.path());
    }
    std::ranges::sort(files);
    if (files.empty()) files = pictures_in(path, "");
  }
  std::vector<std::function<bool(runtime::Context&, const image::Preprocessing&)>> feeds;
  for (const std::string& file : files) {
    if (!is_array_file(file) && starts_as_a_picture(file)) {
      feeds.emplace_back([file](auto& context, auto& how) {
        return api::at_place(file, [&] { return feed_picture(file, context, how), true; });
      });
      continue;
    }
    const auto arrays = std::make_shared<ArrayFile>(ArrayFile{file});
    const Blob bytes = map_file(file);
    arrays->arrays = looks_like_npy(bytes.view())
                         ? NamedTensors{{"", api::at_place(file, [&] { return read_npy(bytes); })}}
                         : read_npz(file);
    std::erase_if(arrays->arrays, [&](const auto& array) { return options.constants.contains(array.first); });
    for (int64_t row = 0; row < arrays->rows(); ++row) {
      feeds.emplace_back([arrays, row](auto& context, auto& /*how*/) {
        return api::at_place(arrays->path, [&] { return arrays->feed(row, context); });
      });
    }
  }
  const size_t count = feeds.size();
  return std::make_shared<const Samples>(Samples{
      count, [all = std::move(feeds)](size_t sample, auto& context, auto& how) { return all[sample](context, how); }});
}

}  // namespace kiln::cli
