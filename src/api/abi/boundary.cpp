#include "api/abi/boundary.h"

#include <array>
#include <cstdio>

#include "core/process.h"

namespace kiln::api {
namespace {

static_assert(static_cast<int>(DType::f64) == KILN_F64 && static_cast<int>(Severity::debug) == KILN_DEBUG);

}  // namespace

kiln_status status_of_exception() noexcept {
  try {
    const Failure failure = current_failure();
    thread_message() = failure.what();
    switch (failure.fault()) {
      case Fault::input: return KILN_BAD_INPUT;
      case Fault::machine: return KILN_MACHINE_FAULT;
      case Fault::cancelled: return KILN_CANCELLED;
      case Fault::internal: break;
    }
    return KILN_INTERNAL_ERROR;
  } catch (const std::bad_alloc&) {
    thread_message() = "out of memory";  // Short enough to need none.
    return KILN_MACHINE_FAULT;
  }
}

Ints given_shape(const int64_t* sizes, size_t rank) {
  if (rank > most_axes) fail("{} axes are given, and at most {} are possible", rank, most_axes);
  return given_list(sizes, rank, "shape");
}

std::string_view given_bytes(const void* data, size_t bytes) {
  return bytes == 0 ? std::string_view() : std::string_view(&given(static_cast<const char*>(data), "data"), bytes);
}

DType given_dtype(kiln_dtype dtype) {
  if (dtype < KILN_BOOL || dtype > KILN_F64) fail("{} is no kiln_dtype", dtype);
  return static_cast<DType>(dtype);
}

ModelSource given_model(const void* data, size_t bytes) {
  return {Blob::copy_of(given_bytes(data, bytes)), "model in memory", ""};
}

Log log_to(const kiln_logger* logger) {
  const kiln_logger to = logger != nullptr ? given_struct(logger, "logger") : kiln_logger{};
  Log log;
  log.on_message = [to](Severity severity, const std::string& message) {
    if (to.on_message != nullptr) {
      to.on_message(to.user, static_cast<kiln_severity>(severity), message.c_str());
    } else if (severity <= Severity::warning) {
      std::fprintf(stderr, "kiln: warning: %s\n", message.c_str());
    }
  };
  if (to.on_progress != nullptr) {
    log.on_progress = [to](std::string_view stage, size_t done, size_t total) {
      return to.on_progress(to.user, std::string(stage).c_str(), done, total) != 0;
    };
  }
  return log;
}

void read_images(const kiln_image* images, size_t count, std::vector<image::Pixels>& batch) {
  static_assert(static_cast<int>(image::PixelFormat::nv12) == KILN_NV12);
  batch.clear();
  for (const auto* at = reinterpret_cast<const std::byte*>(images); batch.size() < count; at += images->size) {
    // Programs that were compiled before `palette` was added have a shorter struct.
    const size_t size = given(images, "images").size;
    if (size < offsetof(kiln_image, palette)) fail("set the `size` of `images` to its sizeof; it is {}", size);
    kiln_image next{};
    std::memcpy(&next, at, std::min(size, sizeof next));
    if (next.format < KILN_RGB8 || next.format > KILN_NV12) fail("{} is no kiln_pixel_format", next.format);
    batch.push_back({static_cast<const uint8_t*>(next.pixels), next.width, next.height, next.pitch,
                     static_cast<image::PixelFormat>(next.format), static_cast<const uint8_t*>(next.palette),
                     next.colours, static_cast<const uint8_t*>(next.chroma), next.chroma_pitch});
  }
}

void read_options(const char* const* options, std::string_view call, std::initializer_list<Option::Kind> kinds,
                  BuildRequest& request) {
  std::vector<Option> taken;
  for (const Option& option : all_options()) {
    if (option.kind == Option::Kind::plugin || std::ranges::count(kinds, option.kind) > 0) taken.push_back(option);
  }
  for (; options != nullptr && options[0] != nullptr; options += 2) {
    const auto option = std::ranges::find(taken, std::string_view(options[0]), &Option::name);
    if (option == taken.end()) {
      fail("{} has no option \"{}\"; it takes {}", call, options[0],
           join(taken, ", ", [](const Option& known) { return known.name; }));
    }
    if (options[1] == nullptr) fail("the option \"{}\" has no value; list names and values in turn", options[0]);
    option->read(*option, options[1], request);
  }
}

void PortTable::add(kiln_side side, const Port& port) {
  Entry& entry = (side == KILN_INPUT ? inputs_ : outputs_).emplace_back();
  entry.name = port.name;
  entry.dtype = port.type.dtype;
  entry.rank = port.open_rank ? -1 : port.type.rank();
  for (const Dim& dim : port.type.shape) {
    entry.shape.push_back(dim.is_constant() ? dim.value() : -1);
    entry.dim_pointers.push_back(entry.dim_names.emplace_back(dim.is_constant() ? "" : dim.text()).c_str());
  }
}

size_t PortTable::checked(kiln_side side, size_t index) const {
  if (index >= count(side)) {
    fail("there is no {} {}: the network has {}, counted from 0", side == KILN_INPUT ? "input" : "output",
         static_cast<int64_t>(index), count(side));
  }
  return index;
}

void PortTable::describe(kiln_side side, size_t index, kiln_port* port) const {
  const Entry& entry = (side == KILN_INPUT ? inputs_ : outputs_)[checked(side, index)];
  kiln_port& to = given_struct(port, "port");
  to = {to.size,    entry.name.c_str(), static_cast<kiln_dtype>(entry.dtype),
        entry.rank, entry.shape.data(), entry.dim_pointers.data()};
}

}  // namespace kiln::api

const char* kiln_last_error() { return kiln::thread_message().c_str(); }

const char* kiln_version() { return KILN_VERSION; }
