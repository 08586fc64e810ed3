#include "runtime/allocator.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>

#include "runtime/error.h"
#include "runtime/host.h"
#include "runtime/observer.h"
#include "runtime/types.h"
#include "runtime/valgrind.h"

namespace tandem {
namespace {

constexpr int64_t kSmallRequest = 256 << 10;
constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kLeastLargeSegment = 32 << 20;

}  // namespace

bool CachingAllocator::tells_valgrind(const Block& block) const {
  // The tensors inside an arena are announced one by one.
  return source_.is_host() && block.label.role != Role::kArena;
}

std::byte* CachingAllocator::allocate(int64_t bytes, TensorLabel label) {
  const int64_t asked = bytes;
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment) + valgrind::red_zone_bytes();
  const bool is_small = bytes <= kSmallRequest;
  const std::lock_guard lock(mutex_);
  FreeList& list = free_list(is_small);
  if (list.empty() || list.rbegin()->first < bytes) add_segment(bytes, is_small);

  const auto fit = list.lower_bound({bytes, nullptr});
  std::byte* data = fit->second;
  list.erase(fit);
  Block& block = blocks_.at(data);
  if (const int64_t rest = block.bytes - bytes; rest > 0) {
    blocks_.emplace(data + bytes, Block{rest, block.segment, is_small, true});
    list.emplace(rest, data + bytes);
  }
  block.bytes = bytes;
  block.is_free = false;

  block.label = std::move(label);
  if (tells_valgrind(block)) valgrind::pool_tensor(data, asked);
  if (source_.is_host()) ASAN_UNPOISON_MEMORY_REGION(data, asked);
  if (Observer* observer = current_observer()) observer->allocated(*this, data);
  ++stats_.allocations;
  stats_.in_use += bytes;
  stats_.peak_in_use = std::max(stats_.peak_in_use, stats_.in_use);
  return data;
}

void CachingAllocator::add_segment(int64_t request, bool is_small) {
  const int64_t bytes =
      is_small ? kHugePage : std::max(round_up(request, kHugePage), kLeastLargeSegment);
  std::byte* data = source_.acquire(bytes);
  if (data == nullptr) {
    trim_locked();
    data = source_.acquire(bytes);
  }
  if (data == nullptr) run_out(bytes);
  if (source_.is_host()) {
    valgrind::forbid(data, bytes);
    ASAN_POISON_MEMORY_REGION(data, bytes);
  }
  segments_.emplace(data, bytes);
  blocks_.emplace(data, Block{bytes, data, is_small, true});
  free_list(is_small).emplace(bytes, data);
  stats_.reserved += bytes;
  stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
}

void CachingAllocator::run_out(int64_t bytes) const {
  std::vector<LiveTensor> live;
  for (const auto& [data, block] : blocks_) {
    if (!block.is_free) live.push_back({block.label, block.bytes});
  }
  fail<OutOfMemory>("out of memory: {} more is needed with {} in use, and {} is available\n{}",
                    format_bytes(bytes), format_bytes(stats_.in_use),
                    format_bytes(source_.available_bytes()), describe_tensors(std::move(live)));
}

void CachingAllocator::free(std::byte* data) {
  const std::lock_guard lock(mutex_);
  const auto block = blocks_.find(data);
  if (tells_valgrind(block->second)) valgrind::tensor_gone(data);
  if (source_.is_host()) ASAN_POISON_MEMORY_REGION(data, block->second.bytes);
  if (Observer* observer = current_observer()) {
    observer->freed(data, {std::move(block->second.label), block->second.bytes});
  }
  stats_.in_use -= block->second.bytes;
  block->second.is_free = true;
  free_list(block->second.is_small).emplace(block->second.bytes, data);
  absorb_next(block);
  if (block != blocks_.begin()) absorb_next(std::prev(block));
}

void CachingAllocator::absorb_next(Blocks::iterator block) {
  const auto next = std::next(block);
  if (next == blocks_.end() || !block->second.is_free || !next->second.is_free ||
      next->second.segment != block->second.segment) {
    return;
  }
  FreeList& list = free_list(block->second.is_small);
  list.erase({block->second.bytes, block->first});
  list.erase({next->second.bytes, next->first});
  block->second.bytes += next->second.bytes;
  blocks_.erase(next);
  list.emplace(block->second.bytes, block->first);
}

void CachingAllocator::trim() {
  const std::lock_guard lock(mutex_);
  trim_locked();
}

void CachingAllocator::trim_locked() {
  std::erase_if(segments_, [&](const auto& segment) {
    const auto& [data, bytes] = segment;
    const Block& block = blocks_.at(data);
    if (!block.is_free || block.bytes != bytes) return false;
    free_list(block.is_small).erase({bytes, data});
    blocks_.erase(data);
    if (source_.is_host()) ASAN_UNPOISON_MEMORY_REGION(data, bytes);
    source_.release(data, bytes);
    stats_.reserved -= bytes;
    return true;
  });
}

int64_t CachingAllocator::available_bytes() const {
  const std::lock_guard lock(mutex_);
  return source_.available_bytes() + stats_.reserved - stats_.in_use;
}

MemoryStats CachingAllocator::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

TensorLabel CachingAllocator::label_of(const void* data) const {
  const std::lock_guard lock(mutex_);
  const auto block = blocks_.find(data);
  return block != blocks_.end() && !block->second.is_free ? block->second.label : TensorLabel();
}

void CachingAllocator::relabel(const void* data, const std::function<void(TensorLabel&)>& change) {
  const std::lock_guard lock(mutex_);
  change(blocks_.find(data)->second.label);
}

std::map<const void*, LiveTensor> CachingAllocator::blocks_in_use() const {
  const std::lock_guard lock(mutex_);
  std::map<const void*, LiveTensor> live;
  for (const auto& [data, block] : blocks_) {
    if (!block.is_free) live.emplace(data, LiveTensor{block.label, block.bytes});
  }
  return live;
}

int64_t CachingAllocator::resident_bytes() const {
  if (!source_.is_host()) return 0;
  const std::lock_guard lock(mutex_);
  int64_t total = 0;
  for (const auto& [data, bytes] : segments_) total += resident_bytes_in(data, bytes);
  return total;
}

void CachingAllocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  stats_.peak_in_use = stats_.in_use;
  stats_.peak_reserved = stats_.reserved;
}

}  // namespace tandem
