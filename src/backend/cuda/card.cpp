#include "backend/cuda/card.h"

#include <array>

#include "backend/cuda/driver.h"
#include "core/error.h"

namespace kiln::cuda {
namespace {

constexpr int kib = 1024;

struct Generation {
  Chip typical;
  /// Multiply-adds for each multiprocessor and clock: plain FP32, and dense FP16 on tensor cores with FP32 sums.
  int fp32_rate = 0, fp16_rate = 0;
};

constexpr std::array<Generation, 7> generations{{
    {{80, 108, 163 * kib}, 64, 1024},    // A100
    {{86, 68, 99 * kib}, 128, 512},      // RTX 3080
    {{87, 16, 163 * kib}, 128, 1024},    // Jetson AGX Orin
    {{89, 76, 99 * kib}, 128, 512},      // RTX 4080
    {{90, 132, 227 * kib}, 128, 2048},   // H100
    {{100, 148, 227 * kib}, 128, 4096},  // B200
    {{120, 84, 99 * kib}, 128, 512},     // RTX 5080
}};

/// Its own, or else the newest before it.
const Generation& generation_of(int sm) {
  const Generation* found = generations.data();
  for (const Generation& generation : generations) {
    if (generation.typical.sm <= sm) found = &generation;
  }
  return *found;
}

}  // namespace

std::string Card::objection() const {
  if (chip.sm >= oldest_sm) return "";
  return strf("{} is sm_{}, and Kiln needs sm_{} or later (A100, RTX 30 series and newer); use --device cpu", name,
              chip.sm, oldest_sm);
}

Peak Card::peak(Precision precision) const {
  const Generation& generation = generation_of(chip.sm);
  // GeForce tensor cores take twice as long when they sum in FP32.
  const int fp16_rate = name.find("GeForce") == std::string::npos ? generation.fp16_rate : generation.fp16_rate / 2;
  int rate = generation.fp32_rate;
  if (precision == Precision::tf32) rate = fp16_rate / 2;
  if (stored_as(precision) != DType::f32) rate = fp16_rate;
  if (precision == Precision::int8) rate = 2 * generation.fp16_rate;
  return {2 * clock_hertz * rate * chip.multiprocessors, memory_bytes_per_second};
}

int card_count() {
  int count = 0;
  check(driver().device_get_count(&count), "count the GPUs");
  return count;
}

Card find_card(int ordinal) {
  if (const int count = card_count(); ordinal < 0 || ordinal >= count) {
    fail_machine("there is no GPU cuda:{}, as the driver shows {}; `kiln doctor` lists them, or use --device cpu",
                 ordinal, count);
  }
  const Driver& api = driver();
  Card card{ordinal};
  check(api.device_get(&card.handle, ordinal), "open the GPU");
  std::array<char, 256> name{};
  check(api.device_get_name(name.data(), name.size() - 1, card.handle), "read the GPU's name");
  card.name = name.data();
  check(api.device_total_mem(&card.memory_bytes, card.handle), "measure the GPU's memory");

  using enum DeviceAttribute;
  const auto read = [&](DeviceAttribute attribute) {
    int value = 0;
    check(api.device_get_attribute(&value, attribute, card.handle), "read the GPU's properties");
    return value;
  };
  card.chip = {10 * read(capability_major) + read(capability_minor), read(multiprocessors),
               read(shared_bytes_per_block)};
  card.clock_hertz = 1e3 * read(clock_khz);
  card.memory_bytes_per_second = 2e3 * read(memory_clock_khz) * read(memory_bus_bits) / 8;  // Two transfers a clock.
  return card;
}

Chip typical_chip(const std::string& architecture) {
  for (const Generation& generation : generations) {
    const Chip& chip = generation.typical;
    if (architecture == chip.architecture() || architecture == strf("sm_{}", chip.sm)) return chip;
  }
  fail("unknown CUDA architecture \"{}\"; use one of {}", architecture,
       join(generations, ", ", [](const Generation& generation) { return generation.typical.architecture(); }));
}

}  // namespace kiln::cuda
