#include "samples.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "api/steps.h"
#include "core/files.h"
#include "core/paths.h"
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

  ArrayFile(const std::string& file, const ImportOptions& options) : path(file) {
    const Blob bytes = map_file(file);
    arrays = looks_like_npy(bytes.view()) ? NamedTensors{{"", api::at_place(file, [&] { return read_npy(bytes); })}}
                                          : read_npz(file, Alignment::any);
    std::erase_if(arrays, [&](const auto& array) { return options.constants.contains(array.first); });
  }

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
      release_pages(given[i]->bytes());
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
    part = part.aligned();
    return is_floating(input.dtype) && is_floating(array.dtype()) ? part.converted(input.dtype) : part;
  }
};

/// Only the file that was last asked for is open.
class ArrayFiles {
 public:
  ArrayFiles(std::vector<std::string> paths, ImportOptions options)
      : paths_(std::move(paths)), options_(std::move(options)) {
    for (const std::string& path : paths_) starts_.push_back(starts_.back() + open_.emplace(path, options_).rows());
  }

  size_t count() const { return starts_.back(); }

  bool operator()(size_t sample, runtime::Context& context, const image::Preprocessing& /*how*/) {
    const size_t file = std::ranges::upper_bound(starts_, sample) - starts_.begin() - 1;
    const std::string& path = paths_[file];
    const ArrayFile& arrays = open_ && open_->path == path ? *open_ : open_.emplace(path, options_);
    return api::at_place(path, [&] { return arrays.feed(static_cast<int64_t>(sample - starts_[file]), context); });
  }

 private:
  std::vector<std::string> paths_;
  ImportOptions options_;
  std::vector<size_t> starts_{0};
  std::optional<ArrayFile> open_;
};

/// A network with a fixed batch takes so many pictures at a time.
class PictureFiles {
 public:
  PictureFiles(std::vector<std::string> paths, Log log) : paths_(std::move(paths)), log_(std::move(log)) {}

  bool operator()(size_t first, runtime::Context& context, const image::Preprocessing& how) {
    const std::vector<Port>& inputs = context.engine().inputs();
    if (inputs.size() != 1) fail("the network has {} inputs, so images are not enough; give .npz files", inputs.size());
    const auto batch = static_cast<size_t>(api::least_batch(inputs[0]));
    if (first % batch != 0) return false;
    std::vector<Picture> pictures;
    for (size_t i = first; i < std::min(first + batch, paths_.size()); ++i) read(paths_[i], pictures);
    if (pictures.empty()) return false;
    std::vector<image::Pixels> pixels;
    while (pixels.size() < batch) pixels.push_back(pictures[pixels.size() % pictures.size()].pixels());
    api::at_place(paths_[first], [&] { context.set_images(0, pixels, how); });
    return true;
  }

 private:
  void read(const std::string& path, std::vector<Picture>& pictures) {
    try {
      if (!unreadable_.contains(path)) pictures.push_back(api::at_place(path, [&] { return read_picture(path); }));
    } catch (const Failure& failure) {
      if (failure.fault() != Fault::input || paths_.size() == 1) throw;
      log_.warning(strf("{}; it is skipped", failure.what()));
      unreadable_.insert(path);
    }
  }

  std::vector<std::string> paths_;
  Log log_;
  std::set<std::string> unreadable_;
};

}  // namespace

std::shared_ptr<const Samples> read_samples(const std::string& path, const ImportOptions& options, const Log& log) {
  std::vector<std::string> arrays, pictures;
  if (is_folder(path)) {
    arrays = files_in(path, is_array_file);
    pictures = files_in(path, is_picture_file);
    if (arrays.empty() && pictures.empty())
      fail("{}: is a folder without JPEG, PNG, BMP, .npy or .npz files to calibrate with", path);
    // The fewer are strays, such as labels or a plot.
    if (arrays.size() < pictures.size()) arrays.clear();
  } else {
    (!is_array_file(path) && starts_as_a_picture(path) ? pictures : arrays).push_back(path);
  }
  if (const size_t count = pictures.size(); arrays.empty())
    return std::make_shared<const Samples>(Samples{count, PictureFiles(std::move(pictures), log)});
  ArrayFiles files(arrays, options);
  return std::make_shared<const Samples>(Samples{files.count(), std::move(files)});
}

}  // namespace kiln::cli
