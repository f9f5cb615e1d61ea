#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace kiln::image {
struct Pixels;
struct Preprocessing;
}  // namespace kiln::image

namespace kiln::runtime {

/// A group has no kernel that can run here, so the plan must be tuned again.
class UnusableTuning : public Failure {
 public:
  explicit UnusableTuning(const std::string& why) : Failure(Fault::machine, why) {}
};

struct LoadedPlan;
class Variants;
class VaryingContext;

/// A plan loaded on a device. Immutable, and shared by threads.
class Engine {
 public:
  /// `tuning` must suit the device (see `compile/load.h`). Nothing of the plan's file is kept.
  Engine(const PlanData& plan, const Tuning& tuning, std::shared_ptr<Device> device, const Log& log = {});
  /// For a plan that is specialised on first use; see `variants.h`.
  explicit Engine(std::unique_ptr<const Variants> variants);
  ~Engine();

  Device& device() const;
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// Of each open dimension; `usual` is what it was tuned for.
  const std::map<std::string, DimRange>& dims() const;
  size_t weight_bytes() const;
  /// How many of the tuning's kernels cannot run here, and have given way to the next in line.
  size_t missing_kernels() const;
  /// With variants, that of the first.
  const LoadedPlan& loaded() const;

 private:
  friend class Context;
  struct State;
  std::shared_ptr<State> state_;  ///< With variants, that of the first.
  std::unique_ptr<const Variants> variants_;
};

struct LayerProfile {
  Origin origin;
  std::string op, kernel;
  Type output;
  double seconds = 0;
  double flops = 0, bytes = 0;
  double floor_seconds = 0;  ///< At the hardware's limit.
};

struct MemoryUse {
  size_t weights = 0;
  size_t arena = 0;      ///< Activations and scratch.
  size_t live_peak = 0;  ///< The most of those that are alive at once: no arena could be smaller.
  size_t ports = 0;      ///< The inputs and outputs that the context holds.
  size_t scratch = 0;    ///< The most of the arena that any kernel takes for its own use.
  int64_t slice = 0;     ///< How many samples run at a time, if the memory limit splits the batch.
};

/// The part of an image, in its pixels, that a whole input shows. A letterbox reaches beyond the image.
struct ImageRegion {
  double left = 0, top = 0, width = 0, height = 0;
};

struct ObservedStep;
/// Called after each kernel; see `observed_step.h`. It may fail, which ends the run.
using Observer = std::function<void(const ObservedStep&)>;

/// The state of one run at a time: shapes, buffers and the arena. One for each thread.
class Context {
 public:
  explicit Context(std::shared_ptr<const Engine> engine);
  ~Context();

  const Engine& engine() const;
  /// Needed only for an input with open dimensions.
  void set_shape(size_t input, const Ints& shape);
  /// These fail until the shapes that they depend on are set. A shape that depends on data is that of the last run, and
  /// is unknown again once an input's shape changes.
  Ints input_shape(size_t input) const;
  Ints output_shape(size_t output) const;

  /// Copies host memory in. `dtype` and `bytes` are checked.
  void set_input(size_t input, DType dtype, const void* data, size_t bytes);
  /// Sets the shape too. Pixels in host memory may be reused at once; those on the GPU are read by every run, until the
  /// input is set again or bound. Returns where on the device a run will find the input.
  std::span<const std::byte> set_images(size_t input, std::span<const image::Pixels> images,
                                        const image::Preprocessing& how);
  ImageRegion image_region(size_t input, size_t image) const;
  /// Uses the caller's memory on the engine's device, with no copy, until it is bound again or set. Null unbinds.
  /// For a tensor with open dimensions it may be larger than the shape in use needs.
  void bind_input(size_t input, const void* data, size_t bytes);
  void bind_output(size_t output, void* data, size_t bytes);

  /// Starts a run on the caller's CUDA stream, or on the context's own. On a CPU it runs at once. Where sizes or
  /// control depend on data, it waits for the work that decides them.
  void enqueue(std::optional<void*> stream = std::nullopt);
  void wait();
  /// A copy of what the last run read. The input must have been set, not bound, and the engine have no variants.
  Tensor input(size_t input);
  /// An output of the last run in host memory, valid until the next. Waits for the run.
  Tensor output(size_t output);

  /// Hands over the memory on the device that holds an output of the last run, without waiting. The output must not be
  /// bound. Later runs write elsewhere, and use this memory again only once the caller has let it go.
  Blob take_output(size_t output);

  /// Later runs launch the same kernels on the same memory, but one at a time, and show each. An empty one ends that.
  void observe(Observer observer);

  /// The device's time for each of `runs` back-to-back runs.
  double seconds_per_run(int runs);
  /// A layer that ran many times has the sum of its figures, and the shape of the first time.
  std::vector<LayerProfile> profile();
  /// With control flow or sizes that depend on data, only runs can tell: it is then the most that they have needed.
  MemoryUse memory();

 private:
  struct State;
  std::unique_ptr<State> state_;
  std::unique_ptr<VaryingContext> varying_;  ///< Instead of the state, if the engine has variants.
};

}  // namespace kiln::runtime
