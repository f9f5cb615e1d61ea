#include <algorithm>
#include <utility>

#include "backend/cuda/card.h"
#include "backend/cuda/driver.h"
#include "backend/cuda/generated.h"
#include "backend/cuda/preprocessor.h"
#include "backend/cuda/queue.h"
#include "backend/cuda/vendor/rivals.h"
#include "backend/devices.h"
#include "backend/preprocessor.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

/// The context that the CUDA runtime, and so the caller's own code, uses too. Like the runtime we never release it,
/// so memory, kernels and queues may outlive their device.
void* primary_context(const Card& card) {
  void* context = nullptr;
  check(driver().primary_ctx_retain(&context, card.handle), strf("open {}", card.name));
  return context;
}

/// Lets any thread use a kernel.
class KernelInContext final : public Kernel {
 public:
  KernelInContext(std::unique_ptr<Kernel> kernel, void* context) : kernel_(std::move(kernel)), context_(context) {}
  ~KernelInContext() override {
    const ContextScope scope(context_);
    kernel_.reset();
  }

  bool packs(size_t input) const override { return kernel_->packs(input); }
  bool applies(const Bindings& sizes) const override {
    const ContextScope scope(context_);
    return kernel_->applies(sizes);
  }
  size_t scratch_bytes(const Bindings& sizes) const override {
    const ContextScope scope(context_);
    return kernel_->scratch_bytes(sizes);
  }
  std::unique_ptr<Launch> bind(const Arguments& arguments) const override {
    const ContextScope scope(context_);
    return kernel_->bind(arguments);
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  void* context_;
};

class ForeignLaunch final : public StreamLaunch {
 public:
  ForeignLaunch(ForeignWork work, std::string what) : work_(std::move(work)), what_(std::move(what)) {}

  void issue(void* stream, bool /*overlap*/) override {
    work_(stream);
    CaptureStatus status = CaptureStatus::none;
    check(driver().stream_is_capturing(stream, &status), "use a stream");
    if (status != CaptureStatus::invalidated) return;
    fail("{} did what a CUDA graph cannot hold, such as waiting for its stream; give it KILN_PLUGIN_NO_CAPTURE", what_);
  }

 private:
  ForeignWork work_;
  std::string what_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(Card card)
      : card_(std::move(card)),
        context_(primary_context(card_)),
        kernels_(with_rivals(generated_kernels(card_.chip))) {}
  ~CudaDevice() override {
    const ContextScope scope(context_);
    kernels_.reset();
  }

  Target& target() override { return *kernels_; }
  std::string id() const override { return strf("cuda:{}", card_.ordinal); }
  std::string description() const override { return card_.name; }
  bool is_host() const override { return false; }
  Peak peak(Precision precision) override { return card_.peak(precision); }

  Memory allocate(size_t bytes) override {
    const ContextScope scope(context_);
    void* address = nullptr;
    const Result result = driver().mem_alloc(&address, std::max<size_t>(bytes, 1));
    size_t free = 0;
    size_t total = 0;
    if (result == Result::out_of_memory && driver().mem_get_info(&free, &total) == Result::success) {
      fail_machine("{} has too little memory: {} are needed, and {} of {} are free; free some, or use {}", card_.name,
                   describe_bytes(bytes), describe_bytes(free), describe_bytes(total),
                   "a smaller batch or --precision fp16");
    }
    check(result, "allocate memory");
    return {static_cast<std::byte*>(address), [context = context_](std::byte* memory) {
              const ContextScope freeing(context);
              driver().mem_free(memory);
            }};
  }

  std::unique_ptr<Queue> make_queue() override { return make_stream_queue(context_); }

  std::unique_ptr<Kernel> load(const KernelChoice& choice, Weights& weights) override {
    const ContextScope scope(context_);
    std::unique_ptr<Kernel> kernel = kernels_->load(choice, weights);
    if (!kernel) return nullptr;
    return std::make_unique<KernelInContext>(std::move(kernel), context_);
  }

  std::unique_ptr<Launch> launch_of(const ForeignWork& work, const std::string& what) override {
    return std::make_unique<ForeignLaunch>(work, what);
  }

  std::unique_ptr<Preprocessor> make_preprocessor() override {
    return cuda::make_preprocessor(context_, kernels_->compile_preprocessing());
  }

  std::optional<int64_t> first_mismatch(Queue& queue, const Comparison& comparison) override {
    const ContextScope scope(context_);
    return kernels_->first_mismatch(stream_of(queue), comparison);
  }

 private:
  Card card_;
  void* context_;
  std::unique_ptr<GeneratedKernels> kernels_;
};

}  // namespace
}  // namespace kiln::cuda

namespace kiln {

std::shared_ptr<Device> open_cuda(int ordinal) {
  cuda::Card card = cuda::find_card(ordinal);
  if (const std::string objection = card.objection(); !objection.empty()) fail_machine("{}", objection);
  return std::make_shared<cuda::CudaDevice>(std::move(card));
}

std::unique_ptr<Target> cuda_target(const std::string& architecture) {
  return cuda::generated_kernels(cuda::typical_chip(architecture));
}

}  // namespace kiln
