// The matrix multiplication microkernel of the Gram matrix, of Opticom's dot products and of the
// Cholesky factorization.
//
// A *panel* is an aligned, row-major matrix with kPanelWidth columns. One of its rows fills
// kPacketCount SIMD registers, so the dot products of a vector with its columns need no shuffles.
#pragma once

#include <Eigen/Core>

#include "core/vector.h"

namespace sgct {

// The number of scalars in one SIMD register, which Eigen calls a packet.
template <typename Scalar>
constexpr Index kLaneCount = Eigen::internal::packet_traits<Scalar>::size;
constexpr Index kPacketCount = 4;
template <typename Scalar>
constexpr Index kPanelWidth = kPacketCount * kLaneCount<Scalar>;
// The number of dense vectors that are multiplied per read of a panel: the largest number whose
// accumulators fit in the registers.
constexpr Index kGroupSize = kLaneCount<double> == 8 ? 6 : 3;

// Calls consume(v, products) for v = 0, ..., kVectorCount - 1 in this order. For each column j of
// the panel, products[j] is the sum over k < length of vectors[v][k] * panel(get_row(k), j).
template <Index kVectorCount, typename Scalar, typename GetRow, typename Consume>
void multiply_panel(const Scalar* panel, const Scalar* const* vectors, Index length, GetRow get_row,
                    Consume consume) {
  using namespace Eigen::internal;
  using Packet = typename packet_traits<Scalar>::type;
  // A single vector has too few accumulators to hide the latency of an addition, so its entries
  // alternate between two sets of them.
  constexpr Index kSetCount = kVectorCount == 1 ? 2 : 1, kSetSize = kVectorCount * kPacketCount;
  // The accumulators stay in registers only if every loop over them is unrolled.
  Packet accumulators[kSetCount * kSetSize];
#pragma GCC unroll 24
  for (Index p = 0; p < kSetCount * kSetSize; ++p) accumulators[p] = pset1<Packet>(0);
  const auto accumulate_entry = [&](Index k, Index set) {
    const Scalar* const panel_row = panel + get_row(k) * kPanelWidth<Scalar>;
#pragma GCC unroll 8
    for (Index v = 0; v < kVectorCount; ++v) {
      const Packet value = pset1<Packet>(vectors[v][k]);
#pragma GCC unroll 4
      for (Index p = 0; p < kPacketCount; ++p) {
        Packet& sum = accumulators[set * kSetSize + v * kPacketCount + p];
        sum = pmadd(value, pload<Packet>(panel_row + p * kLaneCount<Scalar>), sum);
      }
    }
  };
  Index k = 0;
  for (; k + kSetCount <= length; k += kSetCount) {
    accumulate_entry(k, 0);
    if constexpr (kSetCount == 2) accumulate_entry(k + 1, 1);
  }
  if constexpr (kSetCount == 2) {
    if (k < length) accumulate_entry(k, 0);
#pragma GCC unroll 4
    for (Index p = 0; p < kSetSize; ++p) {
      accumulators[p] = padd(accumulators[p], accumulators[kSetSize + p]);
    }
  }
  Scalar products[kVectorCount * kPanelWidth<Scalar>];
#pragma GCC unroll 24
  for (Index p = 0; p < kSetSize; ++p) pstoreu(products + p * kLaneCount<Scalar>, accumulators[p]);
  for (Index v = 0; v < kVectorCount; ++v) consume(v, products + v * kPanelWidth<Scalar>);
}

}  // namespace sgct
