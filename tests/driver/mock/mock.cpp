// A driver with one card of 1 GiB that runs nothing. MOCK_CUDA, MOCK_SM and MOCK_CARDS change what it claims to be.
// It tells standard error of each call that orders work. Streams and events are their own names.
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <string>

#include "backend/cuda/driver.h"

namespace kiln::cuda {
namespace {

using enum Result;

constexpr size_t memory_bytes = size_t{1} << 30;

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : otherwise;
}

void* named(const char* kind, int& count) {
  static std::deque<std::string> names;
  return names.emplace_back(kind + std::to_string(++count)).data();
}

Result trace(const char* call, const void* first, const void* second = nullptr) {
  std::fprintf(stderr, "%s %s%s%s; ", call, static_cast<const char*>(first), second != nullptr ? " " : "",
               second != nullptr ? static_cast<const char*>(second) : "");
  return success;
}

template <class T>
Result give(T* to, T value) {
  *to = value;
  return success;
}

int streams = 0;
int events = 0;
int graphs = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are the driver's.
extern "C" {

Result cuInit(unsigned /*flags*/) { return setting("MOCK_CARDS", 1) == 0 ? no_device : success; }
Result cuDriverGetVersion(int* version) { return give(version, setting("MOCK_CUDA", 13000)); }
Result cuDeviceGetCount(int* count) { return give(count, setting("MOCK_CARDS", 1)); }
Result cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) { return give(bytes, memory_bytes); }

Result cuDeviceGetName(char* name, int length, int /*device*/) {
  std::snprintf(name, length, "Mock GPU");
  return success;
}

/// The clocks and sizes are those of an A100.
Result cuDeviceGetAttribute(int* value, DeviceAttribute attribute, int /*device*/) {
  switch (attribute) {
    case DeviceAttribute::capability_major: return give(value, setting("MOCK_SM", 80) / 10);
    case DeviceAttribute::capability_minor: return give(value, setting("MOCK_SM", 80) % 10);
    case DeviceAttribute::clock_khz: return give(value, 1410000);
    case DeviceAttribute::multiprocessors: return give(value, 108);
    case DeviceAttribute::memory_clock_khz: return give(value, 1215000);
    case DeviceAttribute::memory_bus_bits: return give(value, 5120);
    case DeviceAttribute::shared_bytes_per_block: return give(value, 163 * 1024);
  }
  return invalid_value;
}

Result cuMemAlloc_v2(void** address, size_t bytes) {
  return bytes > memory_bytes / 2 ? out_of_memory : give(address, ::operator new(bytes));
}

Result cuMemFree_v2(void* address) {
  ::operator delete(address);
  return success;
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  *free = memory_bytes / 2;
  return give(total, memory_bytes);
}

Result cuStreamCreate(void** stream, unsigned /*flags*/) { return give(stream, named("stream", streams)); }
Result cuEventCreate(void** event, unsigned /*flags*/) { return give(event, named("event", events)); }

Result cuStreamIsCapturing(void* stream, CaptureStatus* status) {
  const bool capturing = std::string(static_cast<const char*>(stream)) == "capturing";
  return give(status, capturing ? CaptureStatus::active : CaptureStatus::none);
}

Result cuStreamEndCapture(void* stream, void** graph) {
  *graph = stream;
  return trace("captured", stream);
}

Result cuGraphInstantiateWithFlags(void** executable, void* /*graph*/, uint64_t /*flags*/) {
  return trace("instantiate", *executable = named("graph", graphs));
}

Result cuGraphExecUpdate_v2(void* executable, void* /*graph*/, GraphUpdateReport* /*report*/) {
  return trace("patch", executable);
}

Result cuGraphLaunch(void* executable, void* stream) { return trace("launch", executable, stream); }
Result cuEventRecord(void* event, void* stream) { return trace("record", event, stream); }
Result cuStreamWaitEvent(void* stream, void* event, unsigned /*flags*/) { return trace("follow", event, stream); }
Result cuEventSynchronize(void* event) { return trace("wait", event); }
Result cuStreamSynchronize(void* stream) { return trace("wait", stream); }
}
// NOLINTEND(readability-identifier-naming)

}  // namespace kiln::cuda
