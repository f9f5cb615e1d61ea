// kilnrt._native: the C ABI, call for call. Memory crosses as addresses, whose owners the Python code keeps alive.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "capsules.h"
#include "kiln/kiln.h"

namespace kilnrt {
namespace {

namespace nb = nanobind;
using Sizes = std::vector<int64_t>;
using Values = std::vector<kiln_value>;
using Words = std::vector<nb::bytes>;

/// Names come from model files, which may hold anything.
nb::object text(const char* bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes, static_cast<Py_ssize_t>(std::strlen(bytes)), "backslashreplace"));
}

[[noreturn]] void raise(kiln_status status, const char* message) {
  const nb::object error = nb::module_::import_("kilnrt._errors").attr("error_of")(status, text(message));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

void check(kiln_status status) {
  if (status != KILN_OK) raise(status, kiln_last_error());
}

/// Lets other Python threads run meanwhile.
template <class Function, class... Arguments>
kiln_status unlocked(Function function, Arguments... arguments) {
  const nb::gil_scoped_release release;
  return function(arguments...);
}

void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }

template <class Handle, void (*destroy)(Handle*)>
class Owner {
 public:
  explicit Owner(Handle* handle) : handle_(handle, Release{getpid()}) {}
  Handle* get() const { return handle_.get(); }

  /// What `create(arguments..., &handle)` makes.
  template <class Create, class... Arguments>
  static Owner made_by(Create create, Arguments... arguments) {
    Handle* handle = nullptr;
    check(unlocked(create, arguments..., &handle));
    return Owner(handle);
  }

 private:
  /// A forked child would wait for ever for threads that stayed in its parent.
  struct Release {
    pid_t maker;
    void operator()(Handle* handle) const {
      if (getpid() == maker) destroy(handle);
    }
  };

  std::unique_ptr<Handle, Release> handle_;
};

using Network = Owner<kiln_network, kiln_network_destroy>;
using Plan = Owner<kiln_plan, kiln_plan_destroy>;
using Engine = Owner<kiln_engine, kiln_engine_destroy>;
using Buffer = Owner<kiln_buffer, kiln_buffer_destroy>;

struct Context {
  Owner<kiln_context, kiln_context_destroy> owner;
  bool busy = false;  ///< Guarded by the GIL.

  kiln_context* get() const {
    if (busy) raise(KILN_BAD_INPUT, "another thread is using this context; give each its own, or call Engine.run");
    return owner.get();
  }

  template <class Function, class... Arguments>
  void call_unlocked(Function function, Arguments... arguments) {
    kiln_context* handle = get();
    busy = true;
    const kiln_status status = unlocked(function, handle, arguments...);
    busy = false;
    check(status);
  }
};

/// Passes messages and progress to Python, and carries an exception, such as that of Ctrl-C, round the library.
struct Relay {
  using Clock = std::chrono::steady_clock;
  nb::handle listener;
  bool wants_progress = false;
  std::exception_ptr thrown;
  Clock::time_point next_look;

  template <class Call>
  bool call(const Call& callback) noexcept {
    if (thrown) return false;
    const nb::gil_scoped_acquire acquire;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      return callback();
    } catch (...) {
      thrown = std::current_exception();
      return false;
    }
  }

  static void message(void* user, kiln_severity severity, const char* words) {
    auto& relay = *static_cast<Relay*>(user);
    relay.call([&] { return relay.listener.attr("message")(severity, text(words)).is_valid(); });
  }

  static int progress(void* user, const char* stage, size_t done, size_t total) {
    auto& relay = *static_cast<Relay*>(user);
    if (relay.wants_progress) {
      return relay.call([&] { return nb::cast<bool>(relay.listener.attr("progress")(stage, done, total)); });
    }
    // Taking the GIL from a busy thread costs milliseconds.
    if (Clock::now() < relay.next_look) return !relay.thrown;
    relay.next_look = Clock::now() + std::chrono::milliseconds(50);
    return relay.call([] { return true; });
  }
};

/// What `create(leading..., options, logger, &handle)` makes.
template <class Result, class Handle, class Create, class... Leading>
Result made_with(const Words& words, nb::handle listener, Create create, Leading... leading) {
  std::vector<const char*> options;
  for (const nb::bytes& word : words) options.push_back(word.c_str());
  options.push_back(nullptr);
  Relay relay{listener, !listener.attr("on_progress").is_none()};
  const kiln_logger logger{sizeof logger, &relay, Relay::message, Relay::progress};
  Handle* handle = nullptr;
  const kiln_status status = unlocked(create, leading..., options.data(), &logger, &handle);
  Result result(handle);
  if (relay.thrown) std::rethrow_exception(relay.thrown);
  check(status);
  return result;
}

/// `read` gives the fields of a tensor or of an image, and keeps their memory until it is called again. None passes
/// the sample over.
struct SampleReader {
  nb::handle read;
  Relay relay;
  Sizes shape;

  static int next(void* user, size_t sample, const char* input, kiln_tensor* tensor, kiln_image* image) {
    auto& self = *static_cast<SampleReader*>(user);
    return self.relay.call([&] {
      const nb::object fields = self.read(sample, text(input));
      if (fields.is_none()) return true;
      if (nb::len(fields) == 5) {
        const auto [address, width, height, pitch, format] =
            nb::cast<std::tuple<uintptr_t, int32_t, int32_t, int32_t, kiln_pixel_format>>(fields);
        *image = {image->size, pointer(address), width, height, pitch, format};
      } else {
        const auto [dtype, shape, address, bytes] = nb::cast<std::tuple<kiln_dtype, Sizes, uintptr_t, size_t>>(fields);
        self.shape = shape;
        *tensor = {tensor->size, dtype, static_cast<int32_t>(shape.size()), self.shape.data(), pointer(address), bytes};
      }
      return true;
    });
  }
};

Plan calibrated(const Network& network, size_t count, nb::handle read, const Words& words, nb::handle listener) {
  SampleReader reader{read};
  const kiln_samples samples{sizeof samples, &reader, count, SampleReader::next};
  try {
    return made_with<Plan, kiln_plan>(words, listener, kiln_build_calibrated, network.get(), &samples);
  } catch (const nb::python_error&) {
    if (reader.relay.thrown) std::rethrow_exception(reader.relay.thrown);
    throw;
  }
}

/// Each is a name, a type, and a list of sizes with their names, or None if only a run tells the rank.
template <class Result, auto count, auto describe>
nb::list ports(const Result& self, kiln_side side) {
  nb::list all;
  for (size_t index = 0; index < count(self.get(), side); ++index) {
    kiln_port port{sizeof port};
    check(describe(self.get(), side, index, &port));
    nb::list axes;
    for (int i = 0; i < port.rank; ++i) axes.append(nb::make_tuple(port.shape[i], text(port.dim_names[i])));
    all.append(nb::make_tuple(text(port.name), port.dtype, port.rank < 0 ? nb::object(nb::none()) : axes));
  }
  return all;
}

template <class Add, class... Arguments>
kiln_value layer(Network& network, Add add, Arguments... arguments) {
  kiln_value y = 0;
  check(add(network.get(), arguments..., &y));
  return y;
}

/// Extent, stride, dilation, and padding before and after. Each is empty, or as long as the longest.
kiln_window window_of(const std::vector<Sizes>& lists) {
  size_t rank = 0;
  const auto list = [&](size_t index) -> const int64_t* {
    const Sizes& values = lists.at(index);
    if (values.empty()) return nullptr;
    if (rank != 0 && rank != values.size()) raise(KILN_BAD_INPUT, "the lists of a window differ in length");
    rank = values.size();
    return values.data();
  };
  kiln_window window{sizeof window, 0, list(0), list(1), list(2), list(3), list(4)};
  window.rank = rank;
  return window;
}

void define_layers(nb::class_<Network>& network) {
  using N = Network&;
  using V = kiln_value;
  using S = const Sizes&;
  using Lists = const std::vector<Sizes>&;
  network.def("set_scope", [](N n, const char* scope) { check(kiln_set_scope(n.get(), scope)); })
      .def("input",
           [](N n, const char* name, kiln_dtype dtype, S shape, const std::vector<std::string>& dim_names) {
             std::vector<const char*> names;
             for (size_t i = 0; i < shape.size(); ++i) names.push_back(dim_names.at(i).c_str());
             const kiln_port port{sizeof port, name, dtype, static_cast<int>(shape.size()), shape.data(), names.data()};
             return layer(n, kiln_add_input, &port);
           })
      .def("output", [](N n, const char* name, V x) { check(kiln_add_output(n.get(), name, x)); })
      .def("constant",
           [](N n, kiln_dtype dtype, S shape, uintptr_t address, size_t bytes) {
             const auto rank = static_cast<int>(shape.size());
             const kiln_tensor tensor{sizeof tensor, dtype, rank, shape.data(), pointer(address), bytes};
             return layer(n, kiln_add_constant, &tensor);
           })
      .def("elementwise",
           [](N n, const char* f, const Values& x) { return layer(n, kiln_add_elementwise, f, x.data(), x.size()); })
      .def("cast", [](N n, V x, kiln_dtype dtype) { return layer(n, kiln_add_cast, x, dtype); })
      .def("conv",
           [](N n, V x, V weights, Lists lists, int64_t groups) {
             const kiln_window window = window_of(lists);
             return layer(n, kiln_add_conv, x, weights, &window, groups);
           })
      .def("pool",
           [](N n, const char* kind, V x, Lists lists) {
             const kiln_window window = window_of(lists);
             return layer(n, kiln_add_pool, kind, x, &window);
           })
      .def("matmul", [](N n, V a, V b) { return layer(n, kiln_add_matmul, a, b); })
      .def("reduce", [](N n, const char* kind, V x,
                        S axes) { return layer(n, kiln_add_reduce, kind, x, axes.data(), axes.size()); })
      .def("softmax", [](N n, V x, int64_t axis) { return layer(n, kiln_add_softmax, x, axis); })
      .def("norm", [](N n, V x, S axes,
                      double epsilon) { return layer(n, kiln_add_norm, x, axes.data(), axes.size(), epsilon); })
      .def("reshape", [](N n, V x, S shape) { return layer(n, kiln_add_reshape, x, shape.data(), shape.size()); })
      .def("transpose", [](N n, V x, S order) { return layer(n, kiln_add_transpose, x, order.data(), order.size()); })
      .def("slice", [](N n, V x, int64_t axis, int64_t start,
                       int64_t length) { return layer(n, kiln_add_slice, x, axis, start, length); })
      .def("concat",
           [](N n, const Values& x, int64_t axis) { return layer(n, kiln_add_concat, x.data(), x.size(), axis); })
      .def("gather", [](N n, V x, V indices, int64_t axis) { return layer(n, kiln_add_gather, x, indices, axis); });
}

void define_building(nb::module_& module) {
  nb::class_<Network> network(module, "Network");
  network.def_static("empty", [] { return Network::made_by(kiln_network_create); })
      .def_static("load",
                  [](const nb::bytes& path, const Words& words, nb::handle listener) {
                    return made_with<Network, kiln_network>(words, listener, kiln_network_load, path.c_str());
                  })
      .def_static("from_bytes",
                  [](uintptr_t address, size_t bytes, const Words& words, nb::handle listener) {
                    return made_with<Network, kiln_network>(words, listener, kiln_network_from_bytes, pointer(address),
                                                            bytes);
                  })
      .def("ports", ports<Network, kiln_network_port_count, kiln_network_port>)
      .def("build_calibrated", calibrated)
      .def("build", [](const Network& self, const Words& words, nb::handle listener) {
        return made_with<Plan, kiln_plan>(words, listener, kiln_build, self.get());
      });
  define_layers(network);

  nb::class_<Plan>(module, "Plan")
      .def_static("load", [](const nb::bytes& path) { return Plan::made_by(kiln_plan_load, path.c_str()); })
      .def_static(
          "from_bytes",
          [](uintptr_t address, size_t bytes) { return Plan::made_by(kiln_plan_from_bytes, pointer(address), bytes); })
      .def("save",
           [](const Plan& self, const nb::bytes& path) { check(unlocked(kiln_plan_save, self.get(), path.c_str())); })
      .def("to_bytes", [](const Plan& self) {
        size_t size = 0;
        check(unlocked(kiln_plan_to_bytes, self.get(), nullptr, size_t{0}, &size));
        nb::object bytes = nb::steal(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
        if (!bytes.is_valid()) throw nb::python_error();
        check(unlocked(kiln_plan_to_bytes, self.get(), PyBytes_AsString(bytes.ptr()), size, &size));
        return bytes;
      });
}

/// Each is a severity, a node, its operator and a message.
template <class Check, class... Source>
nb::list findings(const Words& words, nb::handle listener, Check check_model, Source... source) {
  using Report = Owner<kiln_report, kiln_report_destroy>;
  const auto report = made_with<Report, kiln_report>(words, listener, check_model, source...);
  nb::list all;
  for (size_t index = 0; index < kiln_report_count(report.get()); ++index) {
    kiln_finding finding{sizeof finding};
    check(kiln_report_finding(report.get(), index, &finding));
    all.append(nb::make_tuple(finding.severity, text(finding.node), text(finding.op), text(finding.message)));
  }
  return all;
}

void define_checking(nb::module_& module) {
  module.def("check", [](const nb::bytes& path, const Words& words, nb::handle listener) {
    return findings(words, listener, kiln_check, path.c_str());
  });
  module.def("check_bytes", [](uintptr_t address, size_t bytes, const Words& words, nb::handle listener) {
    return findings(words, listener, kiln_check_bytes, pointer(address), bytes);
  });
}

void define_running(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def_static("create",
                  [](const Plan& plan, const Words& words, nb::handle listener) {
                    return made_with<Engine, kiln_engine>(words, listener, kiln_engine_create, plan.get());
                  })
      .def("device", [](const Engine& self) { return kiln_engine_device(self.get()); })
      .def("dim",
           [](const Engine& self, const char* name) {
             int64_t least = 0, usual = 0, greatest = 0;
             check(kiln_engine_dim(self.get(), name, &least, &usual, &greatest));
             return nb::make_tuple(least, usual, greatest);
           })
      .def("ports", ports<Engine, kiln_engine_port_count, kiln_engine_port>);

  nb::class_<Buffer>(module, "Buffer").def("address", [](const Buffer& self) {
    return reinterpret_cast<uintptr_t>(kiln_buffer_data(self.get()));
  });

  using C = Context&;
  using Image = std::tuple<uintptr_t, int32_t, int32_t, int32_t, kiln_pixel_format, nb::bytes>;
  nb::class_<Context>(module, "Context")
      .def_static("create",
                  [](const Engine& engine) {
                    return Context{decltype(Context::owner)::made_by(kiln_context_create, engine.get())};
                  })
      .def("set_shape",
           [](C c, size_t input, const Sizes& shape) {
             check(kiln_context_set_shape(c.get(), input, shape.data(), shape.size()));
           })
      .def("shape",
           [](C c, kiln_side side, size_t index) {
             const int64_t* sizes = nullptr;
             size_t rank = 0;
             c.call_unlocked(kiln_context_shape, side, index, &sizes, &rank);
             return Sizes(sizes, sizes + rank);
           })
      .def("set_input",
           [](C c, size_t input, kiln_dtype dtype, uintptr_t address, size_t bytes) {
             c.call_unlocked(kiln_context_set_input, input, dtype, pointer(address), bytes);
           })
      .def("set_images",
           [](C c, size_t input, const std::vector<Image>& batch) {
             std::vector<kiln_image> images;
             for (const auto& [address, width, height, pitch, format, palette] : batch) {
               images.push_back({sizeof(kiln_image), pointer(address), width, height, pitch, format, palette.data(),
                                 static_cast<int32_t>(palette.size() / 4)});
             }
             c.call_unlocked(kiln_context_set_images, input, images.data(), images.size());
           })
      .def("image_region",
           [](C c, size_t input, size_t image) {
             kiln_region region{sizeof region};
             check(kiln_context_image_region(c.get(), input, image, &region));
             return nb::make_tuple(region.left, region.top, region.width, region.height);
           })
      .def("bind",
           [](C c, kiln_side side, size_t index, uintptr_t address, size_t bytes) {
             check(side == KILN_INPUT ? kiln_context_bind_input(c.get(), index, pointer(address), bytes)
                                      : kiln_context_bind_output(c.get(), index, pointer(address), bytes));
           })
      .def("run", [](C c) { c.call_unlocked(kiln_context_run); })
      .def("enqueue", [](C c, uintptr_t stream) { c.call_unlocked(kiln_context_enqueue, pointer(stream)); })
      .def("wait", [](C c) { c.call_unlocked(kiln_context_wait); })
      .def("output",
           [](C c, size_t output, kiln_dtype dtype) {
             const void* data = nullptr;
             size_t bytes = 0;
             c.call_unlocked(kiln_context_output, output, dtype, &data, &bytes);
             return reinterpret_cast<uintptr_t>(data);
           })
      .def("take_output", [](C c, size_t output) {
        kiln_buffer* buffer = nullptr;
        c.call_unlocked(kiln_context_take_output, output, &buffer);
        return Buffer(buffer);
      });
}

}  // namespace
}  // namespace kilnrt

NB_MODULE(_native, module) {           // NOLINT(performance-unnecessary-value-param)
  nanobind::set_leak_warnings(false);  // Frameworks keep tensors, and so our buffers, past the interpreter's end.
  module.def("version", kiln_version);
  module.def("read_capsule", kilnrt::read_capsule);
  module.def("make_capsule", kilnrt::make_capsule);
  kilnrt::define_building(module);
  kilnrt::define_checking(module);
  kilnrt::define_running(module);
}
