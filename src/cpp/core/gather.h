// Gathers from a small table by register permutation, on processors with AVX-512.
#pragma once

#include <algorithm>

#include "core/vector.h"

#ifdef __AVX512F__
#include <immintrin.h>
#endif

namespace sgct {

#ifdef __AVX512F__

// Returns the entries at eight `indices` of a table that is stored in kRegisterCount registers.
template <Index kRegisterCount>
__m512d permute_registers(const __m512d* registers, __m512i indices) {
  if constexpr (kRegisterCount == 2) {
    return _mm512_permutex2var_pd(registers[0], indices, registers[1]);
  } else {
    constexpr Index kHalf = kRegisterCount / 2;
    return _mm512_mask_blend_pd(_mm512_test_epi64_mask(indices, _mm512_set1_epi64(8 * kHalf)),
                                permute_registers<kHalf>(registers, indices),
                                permute_registers<kHalf>(registers + kHalf, indices));
  }
}

// Returns the mask of the first `lane_count` lanes. `lane_count` is clamped to [0, 8].
inline __mmask8 create_lane_mask(Index lane_count) {
  return static_cast<__mmask8>((1U << std::clamp<Index>(lane_count, 0, 8)) - 1);
}

// Sets output[i] = table[indices[i]] for each i < index_count, and returns true. Writes nothing and
// returns false if table_size > 64 or index_count < 16, where a scalar loop is as fast. `indices`
// must be readable up to the next multiple of eight entries.
template <Index kRegisterCount = 2>
bool try_gather(const double* table, Index table_size, const std::int32_t* indices,
                Index index_count, double* output) {
  if (index_count < 16) return false;
  if (table_size > 8 * kRegisterCount) {
    if constexpr (kRegisterCount < 8) {
      return try_gather<2 * kRegisterCount>(table, table_size, indices, index_count, output);
    }
    return false;
  }
  __m512d registers[kRegisterCount];
  for (Index k = 0; k < kRegisterCount; ++k) {
    registers[k] = _mm512_maskz_loadu_pd(create_lane_mask(table_size - 8 * k),
                                         table + std::min(8 * k, table_size));
  }
  const auto gather_packet = [&](Index i) {
    const __m256i packet = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(indices + i));
    return permute_registers<kRegisterCount>(registers, _mm512_cvtepi32_epi64(packet));
  };
  Index i = 0;
  for (; i + 8 <= index_count; i += 8) _mm512_storeu_pd(output + i, gather_packet(i));
  if (i < index_count) {
    _mm512_mask_storeu_pd(output + i, create_lane_mask(index_count - i), gather_packet(i));
  }
  return true;
}

#else

// Always returns false: without AVX-512, the caller's scalar loop is as fast.
inline bool try_gather(const double* /*table*/, Index /*table_size*/,
                       const std::int32_t* /*indices*/, Index /*index_count*/, double* /*output*/) {
  return false;
}

#endif

}  // namespace sgct
