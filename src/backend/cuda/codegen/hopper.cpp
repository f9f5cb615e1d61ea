#include "backend/cuda/codegen/hopper.h"

#include "core/error.h"

namespace kiln::cuda {
namespace {

/// A view as the driver takes it, from the innermost axis on.
struct MapAxes {
  MapAxes(const View& view, const Bindings& bindings, int64_t depth) {
    const auto size = static_cast<int64_t>(size_of(view.dtype));
    element = view.dtype == DType::f32   ? TensorMap::Element::tf32
              : is_byte(view.dtype)      ? TensorMap::Element::u8
              : view.dtype == DType::f16 ? TensorMap::Element::f16
                                         : TensorMap::Element::bf16;
    swizzle = depth * size == 128  ? TensorMap::Swizzle::bytes_128
              : depth * size == 64 ? TensorMap::Swizzle::bytes_64
                                   : TensorMap::Swizzle::bytes_32;
    sizes.push_back(view.shape.back().evaluate(bindings));
    for (int axis = view.rank() - 2; axis >= 0; --axis) {
      const int64_t stride = view.strides[axis].evaluate(bindings);
      const int64_t count = stride == 0 ? 1 : view.shape[axis].evaluate(bindings);
      // The stride of an axis of one element may be anything, but the driver wants a likely one.
      const uint64_t inner = strides.empty() ? sizes[0] * size : strides.back() * sizes.back();
      strides.push_back(count == 1 ? inner : stride * size);
      sizes.push_back(count);
    }
  }

  TensorMap::Element element;
  TensorMap::Swizzle swizzle;
  std::vector<uint64_t> sizes, strides;
};

std::string instruction(DType element, int64_t columns, bool from_registers, bool transposed) {
  const int64_t count = columns / 2;
  const Ints sums = axes_between(0, count);
  const auto operands = [](const Ints& numbers) {
    return join(numbers, ", ", [](int64_t i) { return strf("%{}", i); });
  };
  std::string types = "k8.f32.tf32.tf32";
  std::string modifiers = ", 1, 1";
  if (is_byte(element)) {
    types = strf("k32.s32.{}.s8", element == DType::u8 ? "u8" : "s8");
    modifiers.clear();
  } else if (element != DType::f32) {
    types = strf("k16.f32.{0}.{0}", name_of(element));
    modifiers += !from_registers ? ", 0, 0" : transposed ? ", 1" : ", 0";
  }
  return strf(R"code(DEVICE void wgmma({} (&d)[{}], {}, u64 b, int adds) {{
  asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{}, 0; wgmma.mma_async.sync.aligned.m64n{}{} "
               "{{{}}}, {}, %{}, p{}; }}" : {} : "r"(adds), "l"(b), {});
}})code",
              is_byte(element) ? "i32" : "float", count, from_registers ? "const u32 (&a)[4]" : "u64 a", count, columns,
              types, operands(sums),
              from_registers ? strf("{{{}}}", operands(axes_between(count + 2, count + 6))) : operands({count + 2}),
              count + 1, modifiers,
              join(sums, ", ", [&](int64_t i) { return strf("\"+{}\"(d[{}])", is_byte(element) ? 'r' : 'f', i); }),
              from_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

}  // namespace

TensorMap tiled_map(const Operand& operand, const Ints& box, const Arguments& arguments) {
  const MapAxes axes(operand.view, arguments.sizes, box.back());
  const std::vector<uint32_t> inner_first(box.rbegin(), box.rend());
  const std::vector<uint32_t> steps(box.size(), 1);
  TensorMap map{};
  check(driver().tensor_map_encode_tiled(&map, axes.element, static_cast<unsigned>(box.size()),
                                         arguments.view(operand.pointer).data, axes.sizes.data(), axes.strides.data(),
                                         inner_first.data(), steps.data(), TensorMap::Interleave::none, axes.swizzle,
                                         TensorMap::L2Promotion::bytes_128, TensorMap::Fill::zero),
        "describe a matrix to the copy engine");
  return map;
}

TensorMap im2col_map(const Operand& image, const Window& window, const Dim& overhang, int64_t pixels, int64_t depth,
                     const Arguments& arguments) {
  const MapAxes axes(with_axes(image.view, {0, 2, 3, 1}), arguments.sizes, depth);
  const auto number = [&](const Dim& size) { return static_cast<int>(size.evaluate(arguments.sizes)); };
  const std::array lower{number(-window.before[1]), number(-window.before[0])};
  const std::array upper{number(overhang), number(window.after[0] - (window.span(0) - 1))};
  const std::array<uint32_t, 4> steps{1, static_cast<uint32_t>(window.stride[1]),
                                      static_cast<uint32_t>(window.stride[0]), 1};
  TensorMap map{};
  check(driver().tensor_map_encode_im2col(&map, axes.element, 4, arguments.view(image.pointer).data, axes.sizes.data(),
                                          axes.strides.data(), lower.data(), upper.data(), static_cast<uint32_t>(depth),
                                          static_cast<uint32_t>(pixels), steps.data(), TensorMap::Interleave::none,
                                          axes.swizzle, TensorMap::L2Promotion::bytes_128, TensorMap::Fill::zero),
        "describe an image to the copy engine");
  return map;
}

std::string wgmma_function(DType element, int64_t columns) { return instruction(element, columns, false, false); }
std::string wgmma_from_registers(DType element, int64_t columns, bool transposed) {
  return instruction(element, columns, true, transposed);
}

}  // namespace kiln::cuda
