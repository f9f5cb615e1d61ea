#include "core/dtype.h"

#include <array>
#include <bit>
#include <cmath>

namespace kiln {
namespace {

struct Traits {
  std::string_view name;
  size_t bytes;
};

constexpr auto traits = std::to_array<Traits>({{"bool", 1},
                                               {"i8", 1},
                                               {"i16", 2},
                                               {"i32", 4},
                                               {"i64", 8},
                                               {"u8", 1},
                                               {"u16", 2},
                                               {"u32", 4},
                                               {"u64", 8},
                                               {"f16", 2},
                                               {"bf16", 2},
                                               {"f32", 4},
                                               {"f64", 8}});

}  // namespace

size_t size_of(DType type) { return traits.at(static_cast<size_t>(type)).bytes; }
std::string_view name_of(DType type) { return traits.at(static_cast<size_t>(type)).name; }

std::string_view name_of(Precision precision) {
  constexpr std::array names = {"fp32", "tf32", "fp16", "bf16", "int8"};
  return names.at(static_cast<size_t>(precision));
}

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < traits.size(); ++i) {
    if (traits[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

uint16_t to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const uint32_t magnitude = bits & 0x7fffffff;
  if (magnitude > 0x7f800000) return static_cast<uint16_t>(sign | 0x7e00);
  if (magnitude >= 0x47800000) return static_cast<uint16_t>(sign | 0x7c00);
  if (magnitude < 0x38800000) {
    // Next to 0.5 floats are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
    return static_cast<uint16_t>(sign | (std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) - 0x3f000000));
  }
  const uint32_t rounded = magnitude + 0xfff + ((magnitude >> 13) & 1);
  return static_cast<uint16_t>(sign | ((rounded - 0x38000000) >> 13));
}

uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return static_cast<uint16_t>((bits >> 16) | 0x40);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float from_f16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7fffU;
  if (magnitude >= 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | (magnitude << 13));
  if (magnitude >= 0x400) return std::bit_cast<float>(sign | ((magnitude << 13) + 0x38000000));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace kiln
