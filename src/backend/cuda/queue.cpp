#include "backend/cuda/queue.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/driver.h"
#include "backend/cuda/generated.h"
#include "core/error.h"
#include "core/process.h"

namespace kiln::cuda {
namespace {

struct Release {
  void* context = nullptr;
  Result (*destroy)(void*) = nullptr;

  void operator()(void* handle) const {
    const ContextScope scope(context);
    destroy(handle);
  }
};

/// Something that the driver made.
using Handle = std::unique_ptr<void, Release>;

Handle make_stream(void* context) {
  const ContextScope scope(context);
  void* stream = nullptr;
  check(driver().stream_create(&stream, stream_non_blocking), "create a stream");
  return {stream, {context, driver().stream_destroy}};
}

Handle make_event(void* context, unsigned flags) {
  const ContextScope scope(context);
  void* event = nullptr;
  check(driver().event_create(&event, flags), "create an event");
  return {event, {context, driver().event_destroy}};
}

/// Graphs hold dependent launches from CUDA 12.3 on.
bool may_overlap() { return driver_version() >= 12030 && environment("KILN_CUDA_OVERLAP") != "0"; }

struct GraphProgram final : Program {
  std::vector<std::unique_ptr<Launch>> launches;
  Handle executable;   ///< Null while its launches have only been issued one by one.
  int plain_runs = 0;  ///< How often that is to be done before a graph is made.

  /// A graph costs the GPU a few microseconds more than a kernel, and saves the host nothing for so few.
  bool is_short() const {
    return launches.size() <= 2 && std::ranges::all_of(launches, [](const std::unique_ptr<Launch>& launch) {
             return dynamic_cast<const StreamLaunch&>(*launch).is_one_kernel();
           });
  }
};

class StreamQueue final : public Queue {
 public:
  explicit StreamQueue(void* context)
      : context_(context),
        own_stream_(make_stream(context)),
        capture_stream_(make_stream(context)),
        done_(make_event(context, event_without_timing)),
        start_(make_event(context, 0)),
        end_(make_event(context, 0)) {}

  ~StreamQueue() override {
    const ContextScope scope(context_);
    finish();
  }

  void* stream() const { return callers_stream_.value_or(own_stream_.get()); }

  std::unique_ptr<Program> record(std::vector<std::unique_ptr<Launch>> launches,
                                  std::unique_ptr<Program> recycled) override {
    const ContextScope scope(context_);
    auto program = std::make_unique<GraphProgram>();
    program->launches = std::move(launches);
    if (program->is_short() || capturing()) return program;
    auto* old = dynamic_cast<GraphProgram*>(recycled.get());
    const bool may_fit = old != nullptr && old->launches.size() == program->launches.size();
    program->executable = instantiate(*program, may_fit ? std::move(old->executable) : Handle());
    return program;
  }

  std::unique_ptr<Program> record_lazily(std::vector<std::unique_ptr<Launch>> launches) override {
    auto program = std::make_unique<GraphProgram>();
    program->launches = std::move(launches);
    program->plain_runs = 2;  // Sizes that depend on data often recur once by chance.
    return program;
  }

  bool capturing() const override {
    CaptureStatus status = CaptureStatus::none;
    if (callers_stream_) check(api_.stream_is_capturing(*callers_stream_, &status), "use the stream that was given");
    return status != CaptureStatus::none;
  }

  void use_stream(std::optional<void*> next) override {
    if (!next && !callers_stream_) return;
    const ContextScope scope(context_);
    if (!callers_stream_) check(api_.event_record(done_.get(), own_stream_.get()), "order two streams");
    callers_stream_ = next;
    // A capture cannot depend on work outside it.
    check(capturing() ? api_.event_synchronize(done_.get()) : api_.stream_wait_event(stream(), done_.get(), 0),
          "order two streams");
  }

  void run(Program& any) override {
    auto& program = dynamic_cast<GraphProgram&>(any);
    if (program.launches.empty()) return;
    const ContextScope scope(context_);
    if (capturing() || program.plain_runs > 0) {
      if (program.plain_runs > 0) --program.plain_runs;
      issue(program, stream(), false);
    } else if (program.is_short()) {
      issue(program, stream(), may_overlap_);
    } else {
      if (!program.executable) program.executable = instantiate(program, {});
      check(api_.graph_launch(program.executable.get(), stream()), "start a run");
    }
    mark();
  }

  void fill(void* to, uint8_t byte, size_t bytes) override {
    if (bytes == 0) return;
    const ContextScope scope(context_);
    check(api_.memset_d8_async(to, byte, bytes, stream()), "fill memory");
    mark();
  }

  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes == 0) return;
    const ContextScope scope(context_);
    const bool from_host = !is_device_memory(from);
    if (from_host && capturing()) {
      fail("host memory cannot be copied while the stream is capturing; bind device memory instead");
    }
    check(api_.memcpy_async(to, from, bytes, stream()), "copy memory");
    mark();
    if (from_host) wait();  // The driver may still be reading it, above all if it is pinned.
  }

  void wait() override {
    const ContextScope scope(context_);
    check(finish(), "finish the GPU's work");
  }

  void call(const ForeignWork& work) override {
    const ContextScope scope(context_);
    try {
      work(stream());
    } catch (...) {
      mark();  // It may have begun.
      throw;
    }
    mark();
  }

  double seconds_for(const std::function<void()>& work) override {
    const ContextScope scope(context_);
    check(api_.event_record(start_.get(), stream()), "start a timer");
    work();
    check(api_.event_record(end_.get(), stream()), "stop a timer");
    check(api_.event_synchronize(end_.get()), "finish the GPU's work");
    float milliseconds = 0;
    check(api_.event_elapsed_time(&milliseconds, start_.get(), end_.get()), "read a timer");
    return 1e-3 * milliseconds;
  }

 private:
  /// The caller may destroy its stream, or begin a capture on it, so we wait for an event and never for that stream.
  void mark() {
    if (callers_stream_ && !capturing()) check(api_.event_record(done_.get(), stream()), "record an event");
  }

  Result finish() const noexcept {
    return callers_stream_ ? api_.event_synchronize(done_.get()) : api_.stream_synchronize(own_stream_.get());
  }

  void issue(GraphProgram& program, void* to, bool overlap) const {
    for (const std::unique_ptr<Launch>& any : program.launches) {
      auto& launch = dynamic_cast<StreamLaunch&>(*any);
      launch.issue(to, overlap);
      overlap = may_overlap_ && launch.cooperates();
    }
  }

  Handle capture(GraphProgram& program) const {
    void* graph = nullptr;
    check(api_.stream_begin_capture(capture_stream_.get(), CaptureMode::relaxed), "begin a graph");
    try {
      issue(program, capture_stream_.get(), false);
    } catch (...) {
      if (api_.stream_end_capture(capture_stream_.get(), &graph) == Result::success) api_.graph_destroy(graph);
      throw;
    }
    check(api_.stream_end_capture(capture_stream_.get(), &graph), "complete a graph");
    return {graph, {context_, api_.graph_destroy}};
  }

  /// Runs of `recycled` that are already queued are not affected by the patch.
  Handle instantiate(GraphProgram& program, Handle recycled) const {
    const Handle graph = capture(program);
    GraphUpdateReport report;
    if (recycled && api_.graph_exec_update(recycled.get(), graph.get(), &report) == Result::success) return recycled;
    void* executable = nullptr;
    check(api_.graph_instantiate(&executable, graph.get(), 0), "prepare a graph");
    return {executable, {context_, api_.graph_exec_destroy}};
  }

  const Driver& api_ = driver();
  bool may_overlap_ = may_overlap();
  void* context_;
  Handle own_stream_, capture_stream_;
  std::optional<void*> callers_stream_;
  Handle done_;  ///< While work goes to the caller's stream, this follows all of it.
  Handle start_, end_;
};

}  // namespace

bool is_device_memory(const void* address) {
  PointerAttribute attribute = PointerAttribute::memory_type;
  MemoryType type = MemoryType::unknown;
  void* value = &type;
  check(driver().pointer_get_attributes(1, &attribute, &value, address), "tell where a buffer is");
  return type == MemoryType::device;
}

std::unique_ptr<Queue> make_stream_queue(void* context) { return std::make_unique<StreamQueue>(context); }

void* stream_of(Queue& queue) { return dynamic_cast<StreamQueue&>(queue).stream(); }

}  // namespace kiln::cuda
