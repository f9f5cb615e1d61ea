#include <algorithm>
#include <deque>
#include <future>
#include <utility>

#include "answers.h"
#include "backend/cpu/system.h"
#include "commands.h"
#include "console.h"
#include "destinations.h"
#include "drawing.h"
#include "labels.h"
#include "prepare.h"

namespace kiln::cli {
namespace {

/// An output whose first axis is not the batch belongs to every sample.
NamedTensors sample_of(NamedTensors outputs, size_t sample, size_t batch) {
  for (auto& [name, tensor] : outputs) {
    Ints shape = tensor.shape();
    if (shape.empty() || std::cmp_not_equal(shape[0], batch)) continue;
    shape[0] = 1;
    const size_t bytes = tensor.bytes().size / batch;
    tensor = Tensor(tensor.dtype(), shape, tensor.bytes().slice(sample * bytes, bytes));
  }
  return outputs;
}

class Runner {
 public:
  Runner(const Options& options, const Log& log)
      : options_(options),
        log_(log),
        labels_(options.labels_file.empty() ? Labels() : read_labels(options.labels_file)),
        ready_(
            prepare(options, MissingInputs::refused, log,
                    [&](const std::vector<Port>& ports) { check_labels(options.labels_file, labels_.size(), ports); })),
        reader_(labels_) {}

  bool has_folder() const { return ready_.pictures && !ready_.pictures->folder.empty(); }

  void run_once() {
    const NamedTensors outputs = run();
    if (!options_.save_file.empty()) write_npz(options_.save_file, outputs);
    Json::Members report{{"device", ready_.context->engine().device().id()}};
    if (options_.json) {
      report.emplace_back("outputs", outputs_json(outputs, false));
    } else {
      for (const auto& [name, tensor] : outputs) print_output(name, tensor, ready_.detects ? Labels() : labels_);
    }
    if (ready_.detects && ready_.pictures) {
      const std::vector<Picture>& batch = ready_.pictures->first_batch;
      std::vector<Json> lines;
      for (size_t sample = 0; sample < batch.size(); ++sample) {
        const std::vector<Detection> found = detect(sample_of(outputs, sample, batch.size()), batch[sample], sample);
        lines.push_back(picture_json(batch[sample], {"detections", Json::list(found, detection_json)}));
        if (!options_.json) print_detections(batch[sample], found);
      }
      report.emplace_back("images", Json::list(lines));
    }
    if (options_.json) print_line(Json::object(report).text());
  }

  /// A file that cannot be used gets a line that says why, and stops nothing.
  void run_folder() {
    const std::vector<std::string>& files = ready_.pictures->files;
    // A GPU would wait for the decoder, but a CPU's cores are busy with the network.
    const size_t ahead = ready_.context->engine().device().is_host() ? 1 : std::min(cpu::usable_cores(), 8);
    std::deque<std::future<Picture>> decoding;
    std::vector<Picture> batch;
    for (size_t done = 0; done < files.size(); ++done) {
      if (!flush_output() && ready_.pictures->drawings.empty()) return;
      log_.progress("images", done, files.size());
      while (decoding.size() <= ahead && done + decoding.size() < files.size()) {
        decoding.push_back(std::async(std::launch::async, read_picture, files[done + decoding.size()]));
      }
      try {
        batch.push_back(decoding.front().get());
      } catch (const Failure& failure) {
        pass_over(files[done], failure);
      }
      decoding.pop_front();
      if (batch.size() == ready_.pictures->first_batch.size()) answer(std::exchange(batch, {}));
    }
    if (!batch.empty()) answer(batch);
    log_.progress("images", files.size(), files.size());
    if (failures_ == 0) return;
    fail("{}: {} of {} images could not be used; their lines have \"error\"", ready_.pictures->folder, failures_,
         files.size());
  }

 private:
  NamedTensors run() const {
    runtime::Context& context = *ready_.context;
    NamedTensors outputs;
    api::at_place(options_.file, [&] {
      context.enqueue();
      for (const Port& port : context.engine().outputs())
        outputs.emplace_back(port.name, context.output(outputs.size()));
    });
    return outputs;
  }

  Json outputs_json(const NamedTensors& outputs, bool with_values) const {
    const Labels none;
    return Json::list(outputs, [&](const auto& output) {
      return output_json(output.first, output.second, ready_.detects ? none : labels_, with_values);
    });
  }

  /// Draws them too, if that is asked for.
  std::vector<Detection> detect(const NamedTensors& outputs, const Picture& picture, size_t sample) {
    const PictureInput& input = *ready_.pictures;
    std::vector<Detection> found = api::at_place(options_.file, [&] {
      return reader_.read(outputs, picture, ready_.context->image_region(input.index, sample));
    });
    if (!input.drawings.empty()) write_drawing(input.drawings.at(picture.file), picture, found);
    return found;
  }

  void answer(const std::vector<Picture>& batch) {
    const PictureInput& input = *ready_.pictures;
    std::vector<image::Pixels> pixels = pixels_of(batch);
    pixels.resize(input.first_batch.size(), batch.back().pixels());
    NamedTensors outputs;
    try {
      ready_.context->set_images(input.index, pixels, input.how);
      outputs = run();
    } catch (const Failure& failure) {  // A network with open sizes may not take those of every image.
      for (const Picture& picture : batch) pass_over(picture.file, failure.within(picture.file));
      return;
    }
    for (size_t sample = 0; sample < batch.size(); ++sample) {
      const Picture& picture = batch[sample];
      const NamedTensors own = sample_of(outputs, sample, pixels.size());
      const Json list =
          ready_.detects ? Json::list(detect(own, picture, sample), detection_json) : outputs_json(own, true);
      print_line(picture_json(picture, {ready_.detects ? "detections" : "outputs", list}).text());
    }
  }

  void pass_over(const std::string& file, const Failure& failure) {
    if (failure.fault() != Fault::input) throw Failure(failure);
    ++failures_;
    log_.warning(failure.what());
    print_line(Json::object({{"file", file}, {"error", failure.what()}}).text());
  }

  const Options& options_;
  const Log& log_;
  Labels labels_;
  Prepared ready_;
  DetectionReader reader_;
  size_t failures_ = 0;
};

}  // namespace

void run_command(const Options& options, const Log& log) {
  if (!options.save_file.empty()) check_destination(options.save_file, options);
  Runner runner(options, log);
  if (runner.has_folder()) return runner.run_folder();
  runner.run_once();
}

}  // namespace kiln::cli
