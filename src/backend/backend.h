// What the compiler and the runtime ask of a back end. A Target chooses and compiles kernels, and needs no hardware.
// A Device runs them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/schedule.h"
#include "core/log.h"

namespace kiln {

/// A way to run a group. Its name holds every parameter, so the group and the name give the kernel again.
struct KernelChoice {
  const Group* group = nullptr;
  std::string name;
};

/// Compiled code, by a key of the back end's making.
using Code = std::map<std::string, Blob>;

struct CandidateOptions {
  /// The sizes to estimate speed at. A candidate must also be right for all other sizes that its `applies` admits.
  Bindings sizes;
  bool vendor_libraries = true;
};

struct Candidate {
  std::string name;
  /// Estimated, or 0 without a cost model. Only the order and ratios within one list mean anything.
  double seconds = 0;
  /// How much its arithmetic may magnify rounding errors, next to a direct sum; above 1 for Winograd.
  double error_growth = 1;
  size_t weight_bytes = 0;   ///< Of its packed constants, or 0 if they take no more than the plain ones.
  size_t scratch_bytes = 0;  ///< Estimated; what all candidates need alike may be left out.
};

class Target {
 public:
  virtual ~Target() = default;
  /// "cpu" or "cuda".
  virtual std::string kind() const = 0;
  /// What code is made for: "avx512", "sm_90a".
  virtual std::string architecture() const = 0;
  /// Changes whenever the kernels do, which retires cached timings and stored schedules.
  virtual std::string revision() const = 0;
  /// Whether its products of bytes are faster if the weights of channels 2i and 2i + 1 add up to at most 128 either
  /// way.
  virtual bool prefers_small_pairs() const { return false; }
  /// A quick look at neighbouring groups: whether it may have kernels for them as a chain.
  virtual bool may_chain(std::span<const Group> /*groups*/) const { return false; }
  /// Worth trying, the likeliest winner first. The last is the general kernel, which applies to all sizes; but a chain
  /// has none, and may have no candidates at all.
  virtual std::vector<Candidate> candidates(const Group& group, const CandidateOptions& options) const = 0;
  /// Compiles in parallel whatever is not compiled yet, keeps it, and returns the code that these kernels need.
  virtual Code compile(const std::vector<KernelChoice>& kernels, const Log& log) = 0;
  /// The same for the kernel that preprocesses images.
  virtual Code compile_preprocessing() { return {}; }
  /// Takes code from a plan, so that it need not be compiled.
  virtual void adopt(const Code& code) = 0;
};

/// Device memory, aligned to 64 bytes or more.
using Memory = std::shared_ptr<std::byte>;

/// An engine's constants. Equal requests share their memory, which lives as long as the engine.
class Weights {
 public:
  virtual ~Weights() = default;
  /// A constant view in host memory: at any address, and in FP32 or FP16 whichever way the view is stored.
  /// `copy_elements` reads it. Valid while the kernel loads.
  virtual Strided host(const View& view) const = 0;
  /// Device memory that `fill` has written in host memory, zeroed first. `format` names the packing of the view.
  virtual const std::byte* packed(const View& view, const std::string& format, size_t bytes,
                                  const std::function<void(std::byte*)>& fill) = 0;
};

/// Bytes of device memory.
struct Region {
  const std::byte* data = nullptr;
  size_t bytes = 0;
};

/// A group with its sizes and addresses settled. `data` points at element 0, the offset included.
struct Arguments {
  std::vector<Strided> inputs;  ///< Operands, then extras. One that the kernel packs has no data.
  Strided output;               ///< Never empty: such groups are skipped.
  std::byte* scratch = nullptr;
  Bindings sizes;
  std::vector<Strided> earlier;  ///< The further `views` of a chain or a Plugin.

  // Hints, which change no result.
  std::vector<Region> upcoming;  ///< Constants that the next kernels read, to be fetched into the cache.
  bool backwards = false;        ///< The end of its input is the part that is still in the cache.

  /// By its place in `Group::views`.
  const Strided& view(size_t number) const {
    if (number <= inputs.size()) return number < inputs.size() ? inputs[number] : output;
    return earlier.at(number - inputs.size() - 1);
  }
};

/// A kernel with its arguments. Only the back end that made it knows what is inside.
class Launch {
 public:
  virtual ~Launch() = default;
};

/// A plugin's work. On a GPU it goes to this stream, which may be capturing; on a CPU that is null.
using ForeignWork = std::function<void(void* stream)>;

/// Immutable, and shared by all contexts. It may keep a reference to its group.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Whether it holds its own copy of this constant input, given by its place in `Group::views`.
  virtual bool packs(size_t /*input*/) const { return false; }
  /// The guard: whether it is right for these sizes.
  virtual bool applies(const Bindings& /*sizes*/) const { return true; }
  virtual size_t scratch_bytes(const Bindings& /*sizes*/) const { return 0; }
  virtual std::unique_ptr<Launch> bind(const Arguments& arguments) const = 0;
};

/// Launches in order, ready to run with no further allocation.
class Program {
 public:
  virtual ~Program() = default;
};

/// A context's line of work. One thread uses it at a time.
class Queue {
 public:
  virtual ~Queue() = default;
  /// `recycled`, if given, is a program that is no longer wanted, and may be patched rather than built anew.
  virtual std::unique_ptr<Program> record(std::vector<std::unique_ptr<Launch>> launches,
                                          std::unique_ptr<Program> recycled = nullptr) = 0;
  /// For launches that may well run only once: what makes a program cheap to run is put off until it runs again.
  virtual std::unique_ptr<Program> record_lazily(std::vector<std::unique_ptr<Launch>> launches) {
    return record(std::move(launches));
  }
  /// Whether work goes into a CUDA graph of the caller's, where the host can take no part in it.
  virtual bool capturing() const { return false; }
  /// Sends later work to the caller's CUDA stream, or with `nullopt` to the queue's own. Work stays in order.
  virtual void use_stream(std::optional<void*> stream) = 0;
  /// On a GPU, this and the three below may return before the work is done.
  virtual void run(Program& program) = 0;
  virtual void fill(void* to, uint8_t byte, size_t bytes) = 0;
  /// Either side may be host or device memory. Host memory that is read may be reused at once.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void wait() = 0;
  /// Calls it at once, so that its work follows all that is queued.
  virtual void call(const ForeignWork& work) { work(nullptr); }
  /// The device's time for `work`, which uses this queue. Waits for it.
  virtual double seconds_for(const std::function<void()>& work) = 0;
};

/// Two dense arrays on the device. An element passes if its bits are equal; or else, unless `want` is all ones (which
/// marks what no kernel may write, but for an integer with a bound), if both are NaN but `got` is not all ones, or if
/// |got - want| <= bound + relative * |want| + absolute. Integers get only `bound`. A `bound` that is NaN admits all
/// but all ones.
struct Comparison {
  const void* got = nullptr;
  const void* want = nullptr;
  const float* bound = nullptr;  ///< One for each element, or null for 0.
  DType dtype = DType::f32;
  int64_t count = 0;
  double relative = 0, absolute = 0;
};

/// The most that the hardware can do, for each layer's floor.
struct Peak {
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

class Preprocessor;

class Device {
 public:
  virtual ~Device() = default;
  virtual Target& target() = 0;
  /// As `--device` takes it: "cpu", "cuda:0".
  virtual std::string id() const = 0;
  /// "NVIDIA H100 80GB HBM3", or the processor and its thread count. Timings are cached under it.
  virtual std::string description() const = 0;
  virtual bool is_host() const = 0;
  virtual Peak peak(Precision precision) = 0;

  /// Fails with the sizes wanted and free if there is too little.
  virtual Memory allocate(size_t bytes) = 0;
  virtual std::unique_ptr<Queue> make_queue() = 0;
  /// Compiles the kernel if it must. Returns null if it cannot run here, as when a vendor library is missing or
  /// declines the problem; the general kernel always can.
  virtual std::unique_ptr<Kernel> load(const KernelChoice& choice, Weights& weights) = 0;
  /// `what` names it in messages. Null if the device can run no plugin among its kernels.
  virtual std::unique_ptr<Launch> launch_of(const ForeignWork& /*work*/, const std::string& /*what*/) {
    return nullptr;
  }
  /// See `preprocessor.h`. Compiles its kernel if it must.
  virtual std::unique_ptr<Preprocessor> make_preprocessor() = 0;
  /// The first element that does not pass, if any. Waits for the queue.
  virtual std::optional<int64_t> first_mismatch(Queue& queue, const Comparison& comparison) = 0;
};

}  // namespace kiln
