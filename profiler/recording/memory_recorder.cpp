#include "profiler/recording/memory_recorder.h"

#include "runtime/host.h"

namespace tandem::profiler {

MemoryRecorder::MemoryRecorder(Device device) : device_(device) {
  for (const auto& [data, tensor] : device.backend().allocator().blocks_in_use()) births_[data] = 0;
}

void MemoryRecorder::allocated(const CachingAllocator& allocator, const void* data,
                               int64_t kernels) {
  if (&allocator == &device_.backend().allocator()) births_[data] = kernels;
}

void MemoryRecorder::freed(const void* data, const LiveTensor& tensor, int64_t kernels) {
  const auto birth = births_.find(data);
  if (birth == births_.end()) return;
  if (birth->second < kernels && tensor.label.role != Role::kArena) {
    lives_.push_back({tensor, birth->second, kernels - 1});
  }
  births_.erase(birth);
}

void MemoryRecorder::entering_arena(const std::vector<TensorLife>& lives, int64_t kernels) {
  for (const TensorLife& life : lives)
    lives_.push_back({life, life.first + kernels, life.last + kernels, true});
}

void MemoryRecorder::finish(int64_t kernels, Profile& profile) && {
  const CachingAllocator& allocator = device_.backend().allocator();
  profile.process = {.tensors_are_on_host = target_of(device_).uses_host_memory,
                     .reserved_bytes = allocator.stats().reserved,
                     .reserved_resident_bytes = allocator.resident_bytes(),
                     .resident_bytes = resident_bytes(),
                     .resident_file_bytes = resident_file_bytes(),
                     .peak_resident_bytes = peak_resident_bytes()};
  for (const auto& [data, tensor] : allocator.blocks_in_use()) {
    if (tensor.label.role == Role::kArena) profile.process.arena_bytes += tensor.bytes;
    freed(data, tensor, kernels);
  }
  profile.tensors = std::move(lives_);
}

}  // namespace tandem::profiler
