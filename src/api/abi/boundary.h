// Crossing the C ABI: arguments are checked on the way in, and exceptions become statuses on the way out.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "api/steps.h"
#include "kiln/kiln.h"

namespace kiln::api {

/// Keeps the message of the exception being handled for `kiln_last_error`.
kiln_status status_of_exception() noexcept;

template <class Work>
kiln_status guarded(const Work& work) noexcept {
  try {
    work();
    return KILN_OK;
  } catch (...) {
    return status_of_exception();
  }
}

template <class T>
T& given(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail("the argument `{}` is null", name);
  return *pointer;
}

inline std::string given_text(const char* text, std::string_view name) { return &given(text, name); }

template <class T>
std::vector<T> given_list(const T* items, size_t count, std::string_view name) {
  return count == 0 ? std::vector<T>() : std::vector<T>(&given(items, name), items + count);
}

Ints given_shape(const int64_t* sizes, size_t rank);
std::string_view given_bytes(const void* data, size_t bytes);
DType given_dtype(kiln_dtype dtype);
/// Copies the bytes.
ModelSource given_model(const void* data, size_t bytes);

/// A copy of a `kiln_tensor` or a `kiln_attribute`.
template <class Struct>
Tensor given_tensor(const Struct& from) {
  return Tensor(given_dtype(from.dtype), given_shape(from.shape, from.rank),
                Blob::copy_of(given_bytes(from.data, from.bytes)));
}

/// A struct from a later header is longer, and its first fields are these.
template <class Struct>
Struct& given_struct(Struct* pointer, std::string_view name) {
  if (given(pointer, name).size < sizeof(Struct))
    fail("set the `size` of `{}` to its sizeof; it is {}", name, pointer->size);
  return *pointer;
}

void read_images(const kiln_image* images, size_t count, std::vector<image::Pixels>& batch);

Log log_to(const kiln_logger* logger);

/// Reads a list of names and values into `request`. `call` names the function that takes only these kinds.
void read_options(const char* const* options, std::string_view call, std::initializer_list<Option::Kind> kinds,
                  BuildRequest& request);

/// Inputs and outputs, in the arrays that a `kiln_port` points at.
class PortTable {
 public:
  PortTable() = default;
  PortTable(const PortTable&) = delete;
  PortTable& operator=(const PortTable&) = delete;

  void add(kiln_side side, const Port& port);
  size_t count(kiln_side side) const { return (side == KILN_INPUT ? inputs_ : outputs_).size(); }
  /// Returns the index, or fails if there is no such port.
  size_t checked(kiln_side side, size_t index) const;
  void describe(kiln_side side, size_t index, kiln_port* port) const;

 private:
  struct Entry {
    std::string name;
    DType dtype = DType::f32;
    int32_t rank = 0;
    Ints shape;
    std::deque<std::string> dim_names;
    std::vector<const char*> dim_pointers;
  };
  std::deque<Entry> inputs_, outputs_;
};

}  // namespace kiln::api

struct kiln_network {
  /// A model is imported again if a build has more to say about it. One made of layers has no bytes.
  kiln::ModelSource source;
  kiln::ImportOptions options;
  std::unique_ptr<kiln::Graph> graph;
  kiln::api::PortTable ports;
  bool layered = false;
  std::string scope;
  int64_t layers = 0;
};

struct kiln_plan {
  kiln::PlanData data;
  std::string name;  ///< For messages.
};
