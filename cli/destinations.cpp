#include "destinations.h"

#include "core/files.h"
#include "core/paths.h"

namespace kiln::cli {
namespace {

void refuse_to_replace(const std::string& source, const std::string& destination) {
  if (same_file(source, destination)) fail("{}: is a file being read; write to another name", destination);
}

/// An `--input` is listed under every path that it could mean.
std::vector<std::string> files_read(const Options& options) {
  std::vector<std::string> paths{
      options.file,       options.inputs_archive,         options.labels_file, options.calibration, options.expect_file,
      options.image_file, options.request.settings.ranges};
  for (const std::string& text : options.input_files) {
    paths.push_back(text);
    for (size_t sign = text.find('='); sign != std::string::npos; sign = text.find('=', sign + 1)) {
      paths.push_back(text.substr(sign + 1));
    }
  }
  return paths;
}

}  // namespace

void check_destination(const std::string& path, const Options& options) {
  for (const std::string& source : files_read(options)) refuse_to_replace(source, path);
  const std::string& ranges = options.request.settings.save_ranges;
  std::error_code ignored;
  const auto resolved = [&](const std::string& each) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(native_path(each), ignored), ignored);
  };
  if (!ranges.empty() && resolved(ranges) == resolved(path))
    fail("{}: is also where --save-ranges writes; give each a file of its own", path);
  // A pipe's reader would take a trial for the whole.
  if (is_pipe(path)) return;
  const FileWriter trial(path);
}

ModelSource open_source(const std::string& path, const std::string& destination) {
  ModelSource source = ModelSource::from_file(path);
  refuse_to_replace(source.name, destination);  // A folder or a checkpoint leads to another file.
  source.on_external_file = [destination](const std::string& file) { refuse_to_replace(file, destination); };
  return source;
}

}  // namespace kiln::cli
