// Element types and short vectors of them. No kernel includes a CUDA header, so NVRTC needs no toolkit.
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

struct alignas(64) TensorMap {
  u64 opaque[16];
};

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;
template <class T>
constexpr bool floating = same<T, f32> || same<T, f64>;

constexpr int lesser(int a, int b) { return a < b ? a : b; }
constexpr int greater(int a, int b) { return a < b ? b : a; }
template <class T>
constexpr T ceil_div(T a, int b) {
  return (a + b - 1) / b;
}

DEVICE float infinity() { return __int_as_float(0x7f800000); }

/// From storage to the type that arithmetic is done in.
template <class T>
DEVICE T widen(T x) {
  return x;
}
DEVICE float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
DEVICE float widen(bf16 x) { return __uint_as_float(u32{x.bits} << 16); }

template <class T>
using Wide = decltype(widen(T{}));

/// Two values rounded into one word.
template <class T>
DEVICE u32 round_pair(float low, float high) {
  u32 word;
  if constexpr (same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

template <class T>
DEVICE T narrow(Wide<T> x) {
  if constexpr (same<T, Wide<T>>) {
    return x;
  } else {
    return {static_cast<u16>(round_pair<T>(x, 0))};
  }
}

/// The byte nearest to a float. It is left to the store, since the hardware rounds and packs several in one step.
template <class T>
struct Unrounded {
  float value;

  /// Puts this and `low` into the lower half of a word, under the lower half of `above`.
  DEVICE u32 packed_over(Unrounded low, u32 above) const {
    if constexpr (same<T, u8>) {
      asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
          : "+r"(above)
          : "r"(__float2int_rn(value)), "r"(__float2int_rn(low.value)));
    } else {
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;"
          : "+r"(above)
          : "r"(__float2int_rn(value)), "r"(__float2int_rn(low.value)));
    }
    return above;
  }
};

/// What `Pack<T>::of` is given for a value of this type.
template <class T, class Value>
Wide<T> storable(Value);
template <class T>
Unrounded<T> storable(Unrounded<T>);

/// V elements, packed into registers as they lie in memory. Indices must be known at compile time.
template <class T, int V>
struct Pack {
  static constexpr int size = sizeof(T);
  static constexpr int count = ceil_div(size * V, 4);
  u32 words[count] = {};

  DEVICE Wide<T> operator[](int i) const {
    const u32 word = words[i * size / 4];
    if constexpr (same<T, f16>) {
      f16 halves[2];
      asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0].bits), "=h"(halves[1].bits) : "r"(word));
      return widen(halves[i % 2]);
    } else if constexpr (same<T, bf16>) {
      return __uint_as_float(i % 2 == 0 ? word << 16 : word & 0xffff0000);
    } else if constexpr (same<T, f32>) {
      return __uint_as_float(word);
    } else if constexpr (same<T, f64>) {
      return __hiloint2double(words[2 * i + 1], word);
    } else if constexpr (size == 8) {
      return static_cast<T>(u64{words[2 * i + 1]} << 32 | word);
    } else {
      return static_cast<T>((word >> (i * size % 4 * 8)) & (~0U >> (32 - size * 8)));
    }
  }

  DEVICE float as_float(int i) const {
    if constexpr (same<T, u8> || same<T, i8>) {
      // The instruction that converts bytes is slow, so the byte becomes the last bits of a large float. The compiler
      // cannot see that `threadIdx.y` is 0, and so keeps that float in a register instead of making it for each byte.
      const u32 large =
          __byte_perm(words[i / 4] ^ (same<T, i8> ? 0x80808080 : 0), 0x4b000000 | threadIdx.y, 0x7440 + i % 4);
      return __uint_as_float(large) - (same<T, i8> ? 0x1p23F + 128 : 0x1p23F);
    } else {
      return (*this)[i];
    }
  }

  /// Reads elements [first, first + Run) with the widest loads that their alignment allows. They must still be zero.
  template <int Run>
  DEVICE void read(int first, const T* from) {
    constexpr int bytes = Run * size;
    u32* to = words + first * size / 4;
    if constexpr (bytes >= 16) {
      UNROLL for (int i = 0; i < bytes / 16; ++i) {
        const uint4 loaded = reinterpret_cast<const uint4*>(from)[i];
        to[4 * i] = loaded.x, to[4 * i + 1] = loaded.y, to[4 * i + 2] = loaded.z, to[4 * i + 3] = loaded.w;
      }
    } else if constexpr (bytes == 8) {
      const uint2 loaded = *reinterpret_cast<const uint2*>(from);
      to[0] = loaded.x, to[1] = loaded.y;
    } else if constexpr (bytes == 4) {
      to[0] = *reinterpret_cast<const u32*>(from);
    } else if constexpr (bytes == 2) {
      to[0] |= u32{*reinterpret_cast<const u16*>(from)} << (first * size % 4 * 8);
    } else {
      to[0] |= u32{*reinterpret_cast<const u8*>(from)} << (first % 4 * 8);
    }
  }

  template <int Run>
  DEVICE void write(int first, T* to) const {
    constexpr int bytes = Run * size;
    const u32* from = words + first * size / 4;
    if constexpr (bytes >= 16) {
      UNROLL for (int i = 0; i < bytes / 16; ++i) {
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(reinterpret_cast<uint4*>(to) + i),
                     "r"(from[4 * i]), "r"(from[4 * i + 1]), "r"(from[4 * i + 2]), "r"(from[4 * i + 3]));
      }
    } else if constexpr (bytes == 8) {
      *reinterpret_cast<uint2*>(to) = {from[0], from[1]};
    } else if constexpr (bytes == 4) {
      *reinterpret_cast<u32*>(to) = from[0];
    } else if constexpr (bytes == 2) {
      *reinterpret_cast<u16*>(to) = static_cast<u16>(from[0] >> (first * size % 4 * 8));
    } else {
      *reinterpret_cast<u8*>(to) = static_cast<u8>(from[0] >> (first % 4 * 8));
    }
  }

  static DEVICE Pack of(const Unrounded<T> (&values)[V]) {
    Pack pack;
    UNROLL for (int i = (V - 1) / 2 * 2; i >= 0; i -= 2) {
      pack.words[i / 4] = values[lesser(i + 1, V - 1)].packed_over(values[i], pack.words[i / 4]);
    }
    return pack;
  }

  /// Rounds the values for storage.
  static DEVICE Pack of(const Wide<T> (&values)[V]) {
    Pack pack;
    UNROLL for (int i = 0; i < V; ++i) {
      if constexpr (!same<T, Wide<T>>) {
        if (i % 2 == 0) pack.words[i / 2] = round_pair<T>(values[i], values[lesser(i + 1, V - 1)]);
      } else if constexpr (same<T, f32>) {
        pack.words[i] = __float_as_uint(values[i]);
      } else if constexpr (same<T, f64>) {
        pack.words[2 * i] = __double2loint(values[i]), pack.words[2 * i + 1] = __double2hiint(values[i]);
      } else if constexpr (size == 8) {
        pack.words[2 * i] = static_cast<u32>(values[i]), pack.words[2 * i + 1] = static_cast<u32>(values[i] >> 32);
      } else {
        pack.words[i * size / 4] |= (static_cast<u32>(values[i]) & (~0U >> (32 - size * 8))) << (i * size % 4 * 8);
      }
    }
    return pack;
  }
};

/// Under dependent launch a kernel starts while the one before it still runs. Until this call it may touch only
/// constants, and every block must make it: the kernel after waits for this one alone.
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

template <class T>
DEVICE T shuffle_xor(T value, int mask) {
  if constexpr (sizeof(T) < 4) {
    return static_cast<T>(__shfl_xor_sync(~0U, static_cast<int>(value), mask));
  } else {
    return __shfl_xor_sync(~0U, value, mask);
  }
}
