#include "backend/cuda/preprocessor.h"

#include <algorithm>

#include "backend/cuda/codegen/module.h"
#include "backend/cuda/queue.h"
#include "backend/preprocessor.h"

namespace kiln::cuda {
namespace {

/// Frames are arguments of the launch, which stays outside the run's CUDA graph: so a new frame patches nothing.
class GpuPreprocessor final : public Preprocessor {
 public:
  GpuPreprocessor(void* context, const Blob& cubin) : context_(context), module_(cubin, "kiln_preprocess", 0) {}

  bool reaches(const void* address) const override {
    const ContextScope scope(context_);
    return is_device_memory(address);
  }

  void run(Queue& queue, std::span<const pixel::Frame> frames, const pixel::Canvas& canvas) override {
    using pixel::FrameBatch;
    const ContextScope scope(context_);
    const auto tiles = [](int size) { return static_cast<unsigned>((size + FrameBatch::tile - 1) / FrameBatch::tile); };
    for (size_t first = 0; first < frames.size(); first += FrameBatch::most_frames) {
      const size_t count = std::min<size_t>(frames.size() - first, FrameBatch::most_frames);
      FrameBatch batch{canvas};
      batch.canvas.data = static_cast<std::byte*>(canvas.data) + first * canvas.sample_stride * canvas.element_bytes;
      std::ranges::copy(frames.subspan(first, count), batch.frames);
      const LaunchConfig config{.grid = {tiles(canvas.width), tiles(canvas.height), static_cast<unsigned>(count)},
                                .block = {FrameBatch::tile * FrameBatch::tile, 1, 1},
                                .stream = stream_of(queue)};
      void* argument = &batch;
      check(driver().launch_kernel_ex(&config, module_.function(), &argument, nullptr), "preprocess an image");
    }
  }

 private:
  void* context_;
  Module module_;
};

}  // namespace

std::unique_ptr<Preprocessor> make_preprocessor(void* context, const Code& code) {
  const ContextScope scope(context);
  return std::make_unique<GpuPreprocessor>(context, code.begin()->second);
}

}  // namespace kiln::cuda
