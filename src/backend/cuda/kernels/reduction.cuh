// The ways to fold many values into one.
#pragma once

#include "epilogue.cuh"

enum Kind { sum, mean, product, maximum, minimum, arg_max, arg_min };

template <int K, class T>
DEVICE T neutral() {
  if (K == product) return 1;
  if (K == maximum || K == arg_max) return lowest<T>();
  return K == minimum || K == arg_min ? highest<T>() : T{};
}

template <int K, class T>
DEVICE T combine(T a, T b) {
  if (K == product) return fn::mul(a, b);
  if (K == maximum || K == arg_max) return fn::max(a, b);
  return K == minimum || K == arg_min ? fn::min(a, b) : fn::add(a, b);
}

template <int K, class T>
DEVICE T conclude(T total, Index count) {
  return K == mean ? fn::div(total, static_cast<T>(count)) : total;
}

/// Over a team of adjacent threads, in a fixed order. Every member gets the result. The whole block must call it.
template <int K, int Team, class T>
DEVICE T combine_team(T value) {
  UNROLL for (int mask = lesser(Team, 32) / 2; mask > 0; mask /= 2) value = combine<K>(value, shuffle_xor(value, mask));
  if constexpr (Team > 32) {
    __shared__ T partial[threads / 32];
    __syncthreads();
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    const T* team = partial + threadIdx.x / Team * (Team / 32);
    value = team[0];
    UNROLL for (int warp = 1; warp < Team / 32; ++warp) value = combine<K>(value, team[warp]);
  }
  return value;
}
