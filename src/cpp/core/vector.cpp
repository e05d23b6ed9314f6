#include "core/vector.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace sgct {

// Asks Linux to back a large allocation with 2 MiB pages, which reduces page faults and TLB misses.
void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t byte_count) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kPageSize = std::size_t{1} << 21;
  if (byte_count < 2 * kPageSize) return;
  // The advice covers the whole huge pages inside the allocation.
  const std::size_t offset = kPageSize - reinterpret_cast<std::uintptr_t>(data) % kPageSize;
  const std::size_t length = (byte_count - offset) / kPageSize * kPageSize;
  madvise(static_cast<char*>(data) + offset, length, MADV_HUGEPAGE);
#endif
}

}  // namespace sgct
