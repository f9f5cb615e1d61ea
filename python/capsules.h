// The capsules in which DLPack passes tensors, with and without a version.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace kilnrt {

struct PlainTensor {
  static constexpr const char* capsule_name = "dltensor";
  nanobind::dlpack::dltensor tensor;
  void* manager = nullptr;
  void (*deleter)(PlainTensor*) = nullptr;
};

struct VersionedTensor {
  static constexpr const char* capsule_name = "dltensor_versioned";
  static constexpr uint64_t read_only = 1, copied = 2;
  uint32_t major = 1, minor = 0;
  void* manager = nullptr;
  void (*deleter)(VersionedTensor*) = nullptr;
  uint64_t flags = 0;
  nanobind::dlpack::dltensor tensor;
};

template <class Managed>
Managed* content_of(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::capsule_name) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::capsule_name));
}

/// Address, device, type, shape, strides in elements (none if dense), and whether writing reaches the tensor. The
/// capsule is not consumed, so it goes on keeping the memory alive.
inline nanobind::tuple read_capsule(nanobind::handle capsule) {
  const auto* plain = content_of<PlainTensor>(capsule.ptr());
  const auto* versioned = content_of<VersionedTensor>(capsule.ptr());
  if (plain == nullptr && (versioned == nullptr || versioned->major != 1)) {
    throw nanobind::buffer_error("it gave no unused DLPack capsule of version 1 or earlier");
  }
  const nanobind::dlpack::dltensor& tensor = plain != nullptr ? plain->tensor : versioned->tensor;
  nanobind::list shape, strides;
  for (int i = 0; i < tensor.ndim; ++i) {
    shape.append(tensor.shape[i]);
    if (tensor.strides != nullptr) strides.append(tensor.strides[i]);
  }
  const bool writable =
      plain != nullptr || (versioned->flags & (VersionedTensor::read_only | VersionedTensor::copied)) == 0;
  return nanobind::make_tuple(reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset,
                              nanobind::make_tuple(tensor.device.device_type, tensor.device.device_id),
                              nanobind::make_tuple(tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes), shape,
                              strides, writable);
}

/// A dense tensor that is lent out, with the object that keeps its memory alive.
template <class Managed>
struct Loan {
  nanobind::object owner;
  std::vector<int64_t> shape, strides;
  Managed managed;

  /// The borrower may call this on any thread, and after the interpreter has gone.
  static void end(Managed* managed) {
    if (!nanobind::is_alive() || Py_IsInitialized() == 0) return;
    const nanobind::gil_scoped_acquire acquire;
    const nanobind::error_scope pending_error;
    delete static_cast<Loan*>(managed->manager);
  }

  /// A borrower renames the capsule, and so takes over the duty to end the loan.
  static void drop_capsule(PyObject* capsule) {
    if (auto* unused = content_of<Managed>(capsule)) end(unused);
  }

  static nanobind::object begin(nanobind::object owner, nanobind::dlpack::dltensor tensor, std::vector<int64_t> shape) {
    std::vector<int64_t> strides(shape.size(), 1);
    for (size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
    auto* loan = new Loan{std::move(owner), std::move(shape), std::move(strides), {}};
    tensor.ndim = static_cast<int32_t>(loan->shape.size());
    tensor.shape = loan->shape.data();
    tensor.strides = loan->strides.data();
    loan->managed.tensor = tensor;
    loan->managed.manager = loan;
    loan->managed.deleter = end;
    PyObject* capsule = PyCapsule_New(&loan->managed, Managed::capsule_name, drop_capsule);
    if (capsule == nullptr) {
      end(&loan->managed);
      throw nanobind::python_error();
    }
    return nanobind::steal(capsule);
  }
};

inline nanobind::object make_capsule(nanobind::object owner, uintptr_t address, int32_t gpu, uint8_t code, uint8_t bits,
                                     std::vector<int64_t> shape, bool versioned) {
  nanobind::dlpack::dltensor tensor;
  tensor.data = reinterpret_cast<void*>(address);
  tensor.device = {nanobind::device::cuda::value, gpu};
  tensor.dtype = {code, bits, 1};
  const auto begin = versioned ? Loan<VersionedTensor>::begin : Loan<PlainTensor>::begin;
  return begin(std::move(owner), tensor, std::move(shape));
}

}  // namespace kilnrt
