// Engines and contexts.
#include <tuple>

#include "api/abi/boundary.h"
#include "compile/load.h"
#include "diagnose/first_nan.h"

using namespace kiln;
using namespace kiln::api;

namespace {

/// Shared, so that a context may outlive the engine's handle.
struct Loaded {
  std::shared_ptr<const runtime::Engine> engine;
  std::string device;
  PortTable ports;
  image::Preprocessing preprocessing;
  bool finds_nan = false;
};

std::shared_ptr<const Loaded> loaded_from(const kiln_plan& plan, const char* const* options, const Log& log) {
  BuildRequest request{.preprocessing = plan.data.metadata};
  read_options(options, "loading a plan", {Option::Kind::device, Option::Kind::image, Option::Kind::run}, request);
  auto loaded = std::make_shared<Loaded>();
  loaded->finds_nan = request.find_nan;
  at_place(plan.name, [&] {
    loaded->preprocessing = image::Preprocessing::from(request.preprocessing, plan.data.options.channels_last_io);
    PlanData data = plan.data;
    data.plugins = request.import.plugins;
    loaded->engine = load_engine(data, request.settings.device, request.settings.timing_cache, log);
  });
  loaded->device = loaded->engine->device().id();
  for (const Port& port : loaded->engine->inputs()) loaded->ports.add(KILN_INPUT, port);
  for (const Port& port : loaded->engine->outputs()) loaded->ports.add(KILN_OUTPUT, port);
  return loaded;
}

}  // namespace

struct kiln_engine {
  std::shared_ptr<const Loaded> loaded;
};

struct kiln_buffer {
  Blob memory;
};

struct kiln_context {
  explicit kiln_context(std::shared_ptr<const Loaded> from) : loaded(std::move(from)), state(loaded->engine) {
    if (loaded->finds_nan) state.observe(stop_at_first_nan);
  }

  size_t input(size_t index) const { return loaded->ports.checked(KILN_INPUT, index); }
  size_t output(size_t index) const { return loaded->ports.checked(KILN_OUTPUT, index); }

  std::shared_ptr<const Loaded> loaded;
  runtime::Context state;
  Ints last_shape;
  std::vector<image::Pixels> images;
};

namespace {

template <class Work>
kiln_status on_context(kiln_context* context, const Work& work) {
  return guarded([&] { work(given(context, "context")); });
}

}  // namespace

kiln_status kiln_engine_create(const kiln_plan* plan, const char* const* options, const kiln_logger* logger,
                               kiln_engine** engine) {
  return guarded([&] {
    kiln_engine*& result = given(engine, "engine");
    result = new kiln_engine{loaded_from(given(plan, "plan"), options, log_to(logger))};
  });
}

void kiln_engine_destroy(kiln_engine* engine) { delete engine; }

const char* kiln_engine_device(const kiln_engine* engine) {
  return engine != nullptr ? engine->loaded->device.c_str() : "";
}

size_t kiln_engine_port_count(const kiln_engine* engine, kiln_side side) {
  return engine != nullptr ? engine->loaded->ports.count(side) : 0;
}

kiln_status kiln_engine_port(const kiln_engine* engine, kiln_side side, size_t index, kiln_port* port) {
  return guarded([&] { given(engine, "engine").loaded->ports.describe(side, index, port); });
}

kiln_status kiln_engine_dim(const kiln_engine* engine, const char* name, int64_t* least, int64_t* usual,
                            int64_t* greatest) {
  return guarded([&] {
    const auto& dims = given(engine, "engine").loaded->engine->dims();
    const auto found = dims.find(given_text(name, "name"));
    if (found == dims.end()) fail("no input has a dimension \"{}\"; name an open axis of an input", name);
    const DimRange& range = found->second;
    std::tie(given(least, "least"), given(usual, "usual"), given(greatest, "greatest")) =
        std::tie(range.least, range.usual, range.greatest);
  });
}

kiln_status kiln_context_create(const kiln_engine* engine, kiln_context** context) {
  return guarded([&] {
    kiln_context*& result = given(context, "context");
    result = new kiln_context(given(engine, "engine").loaded);
  });
}

void kiln_context_destroy(kiln_context* context) { delete context; }

kiln_status kiln_context_find(const kiln_context* context, kiln_side side, const char* name, size_t* index) {
  return guarded([&] {
    const runtime::Engine& engine = *given(context, "context").loaded->engine;
    given(index, "index") = side == KILN_INPUT ? port_named(engine.inputs(), &given(name, "name"), "input")
                                               : port_named(engine.outputs(), &given(name, "name"), "output");
  });
}

kiln_status kiln_context_set_shape(kiln_context* context, size_t input, const int64_t* shape, size_t rank) {
  return on_context(context,
                    [&](kiln_context& self) { self.state.set_shape(self.input(input), given_shape(shape, rank)); });
}

kiln_status kiln_context_shape(kiln_context* context, kiln_side side, size_t index, const int64_t** shape,
                               size_t* rank) {
  return on_context(context, [&](kiln_context& self) {
    self.last_shape =
        side == KILN_INPUT ? self.state.input_shape(self.input(index)) : self.state.output_shape(self.output(index));
    given(shape, "shape") = self.last_shape.data();
    given(rank, "rank") = self.last_shape.size();
  });
}

kiln_status kiln_context_set_input(kiln_context* context, size_t input, kiln_dtype dtype, const void* data,
                                   size_t bytes) {
  return on_context(context, [&](kiln_context& self) {
    self.state.set_input(self.input(input), given_dtype(dtype), given_bytes(data, bytes).data(), bytes);
  });
}

kiln_status kiln_context_set_images(kiln_context* context, size_t input, const kiln_image* images, size_t count) {
  return on_context(context, [&](kiln_context& self) {
    read_images(images, count, self.images);
    self.state.set_images(self.input(input), self.images, self.loaded->preprocessing);
  });
}

kiln_status kiln_context_image_region(kiln_context* context, size_t input, size_t image, kiln_region* region) {
  return on_context(context, [&](kiln_context& self) {
    const auto [left, top, width, height] = self.state.image_region(self.input(input), image);
    kiln_region& result = given_struct(region, "region");
    result = {result.size, left, top, width, height};
  });
}

kiln_status kiln_context_bind_input(kiln_context* context, size_t input, const void* data, size_t bytes) {
  return on_context(context, [&](kiln_context& self) { self.state.bind_input(self.input(input), data, bytes); });
}

kiln_status kiln_context_bind_output(kiln_context* context, size_t output, void* data, size_t bytes) {
  return on_context(context, [&](kiln_context& self) { self.state.bind_output(self.output(output), data, bytes); });
}

kiln_status kiln_context_run(kiln_context* context) {
  return on_context(context, [](kiln_context& self) {
    self.state.enqueue();
    self.state.wait();
  });
}

kiln_status kiln_context_enqueue(kiln_context* context, void* stream) {
  return on_context(context, [&](kiln_context& self) { self.state.enqueue(stream); });
}

kiln_status kiln_context_wait(kiln_context* context) {
  return on_context(context, [](kiln_context& self) { self.state.wait(); });
}

kiln_status kiln_context_output(kiln_context* context, size_t output, kiln_dtype dtype, const void** data,
                                size_t* bytes) {
  return on_context(context, [&](kiln_context& self) {
    const Port& port = self.loaded->engine->outputs()[self.output(output)];
    if (given_dtype(dtype) != port.type.dtype) {
      fail("output \"{}\" is {}, but is read as {}; read it as {}", port.name, type_text(port),
           name_of(given_dtype(dtype)), name_of(port.type.dtype));
    }
    const Tensor tensor = self.state.output(output);  // The context holds its bytes.
    given(data, "data") = tensor.bytes().data.get();
    given(bytes, "bytes") = tensor.bytes().size;
  });
}

kiln_status kiln_context_take_output(kiln_context* context, size_t output, kiln_buffer** buffer) {
  return on_context(context, [&](kiln_context& self) {
    kiln_buffer*& result = given(buffer, "buffer");
    result = new kiln_buffer{self.state.take_output(self.output(output))};
  });
}

void* kiln_buffer_data(const kiln_buffer* buffer) {
  return buffer != nullptr ? const_cast<std::byte*>(buffer->memory.data.get()) : nullptr;
}

size_t kiln_buffer_bytes(const kiln_buffer* buffer) { return buffer != nullptr ? buffer->memory.size : 0; }

void kiln_buffer_destroy(kiln_buffer* buffer) { delete buffer; }
