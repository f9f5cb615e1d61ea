#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln {

/// Plans store these numbers: only append.
enum class DType : uint8_t { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64 };

/// How a build computes with FP32 tensors. Plans store these numbers: only append.
enum class Precision : uint8_t { fp32, tf32, fp16, bf16, int8 };

/// The type in which a GPU stores what the model has as FP32. An INT8 build has its bytes in the graph itself.
constexpr DType stored_as(Precision precision) {
  if (precision == Precision::fp16 || precision == Precision::int8) return DType::f16;
  return precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

constexpr bool is_floating(DType type) { return type >= DType::f16; }
constexpr bool is_signed_integer(DType type) { return type >= DType::i8 && type <= DType::i64; }
constexpr bool is_unsigned_integer(DType type) { return type >= DType::u8 && type <= DType::u64; }
constexpr bool is_integer(DType type) { return is_signed_integer(type) || is_unsigned_integer(type); }
constexpr bool is_byte(DType type) { return type == DType::i8 || type == DType::u8; }

/// Whether a Conv or MatMul of these gives i32 sums, which wrap around.
constexpr bool are_byte_factors(DType left, DType right) { return is_byte(left) && right == DType::i8; }

/// FP16 and BF16 are storage types: their arithmetic is done in FP32.
constexpr DType computed_as(DType type) { return type == DType::f16 || type == DType::bf16 ? DType::f32 : type; }

size_t size_of(DType type);
std::string_view name_of(DType type);
std::string_view name_of(Precision precision);
std::optional<DType> dtype_named(std::string_view name);

inline constexpr float largest_f16 = 65504;
inline constexpr float least_normal_f16 = 0x1p-14F;

/// Conversions round to the nearest value, ties to even.
uint16_t to_f16(float value);
uint16_t to_bf16(float value);
float from_f16(uint16_t bits);
float from_bf16(uint16_t bits);

}  // namespace kiln
