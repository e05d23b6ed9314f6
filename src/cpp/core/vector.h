// The index type and the aligned vectors that the whole core uses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

namespace sgct {

using Index = std::int64_t;

// Asks Linux to back an allocation of 4 MiB or more with huge pages, as NumPy does: the page faults
// of small pages cost more than one pass over the array. Does nothing on other systems.
void advise_huge_pages(void* data, std::size_t byte_count);

// Aligns each allocation to a cache line, so that no SIMD load or store straddles two cache lines.
template <typename T>
struct AlignedAllocator {
  using value_type = T;
  static constexpr std::align_val_t kAlignment{64};

  AlignedAllocator() = default;
  template <typename Other>
  explicit AlignedAllocator(const AlignedAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t size) {
    void* const data = ::operator new(size * sizeof(T), kAlignment);
    advise_huge_pages(data, size * sizeof(T));
    return static_cast<T*>(data);
  }
  void deallocate(T* data, std::size_t /*size*/) { ::operator delete(data, kAlignment); }
  bool operator==(const AlignedAllocator& /*other*/) const { return true; }
  bool operator!=(const AlignedAllocator& /*other*/) const { return false; }
};

template <typename T>
using AlignedVector = std::vector<T, AlignedAllocator<T>>;
using Vector = AlignedVector<double>;

}  // namespace sgct
