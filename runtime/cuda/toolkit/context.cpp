#include "runtime/cuda/toolkit/context.h"

#include <algorithm>

#include "runtime/cuda/toolkit/stream.h"
#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem::cuda {

Context::Context(Backend& backend, int ordinal) : backend_(backend) {
  CUdevice device = 0;
  TANDEM_CU(cuDeviceGet, &device, ordinal);
  TANDEM_CU(cuDevicePrimaryCtxRetain, &context_, device);
  make_current();
  // Any other kind of stream is tied to the legacy stream, whose use would break a capture.
  for (CUstream* stream : {&compute_, &copy_, &capture_}) {
    TANDEM_CU(cuStreamCreate, stream, CU_STREAM_NON_BLOCKING);
  }
}

void Context::try_finish_work() const noexcept {
  try_make_current();
  driver().cuStreamSynchronize(copy_);
  driver().cuStreamSynchronize(compute_);
  // The thread may be on its caller's stream.
  CUstream current = static_cast<GpuStream&>(backend_.stream()).handle();
  if (current != compute_) driver().cuStreamSynchronize(current);
}

std::shared_ptr<std::byte[]> Context::allocate_pinned(int64_t bytes) const {
  make_current();
  void* data = nullptr;
  const CUresult result = driver().cuMemHostAlloc(&data, std::max<int64_t>(bytes, 1), 0);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail<OutOfMemory>("out of memory: {} of the host's memory cannot be pinned",
                      format_bytes(bytes));
  }
  check(result, "cuMemHostAlloc");
  return {static_cast<std::byte*>(data), [this](std::byte* pinned) {
            try_finish_work();
            driver().cuMemFreeHost(pinned);
          }};
}

DeviceFacts query_facts(int ordinal) {
  CUdevice device = 0;
  TANDEM_CU(cuDeviceGet, &device, ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    TANDEM_CU(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  std::array<char, 256> model{};
  TANDEM_CU(cuDeviceGetName, model.data(), static_cast<int>(model.size()) - 1, device);
  size_t memory_bytes = 0;
  TANDEM_CU(cuDeviceTotalMem, &memory_bytes, device);
  return {.model = model.data(),
          .compute_capability = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .memory_bytes = static_cast<int64_t>(memory_bytes)};
}

}  // namespace tandem::cuda
