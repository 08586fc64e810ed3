#pragma once

#include <bit>
#include <memory>

#include "runtime/cuda/gpu.h"
#include "runtime/cuda/toolkit/driver.h"

namespace tandem::cuda {

// One GPU's primary context, which cuDNN and cuBLASLt share, and its streams. It is never
// destroyed.
class Context {
 public:
  Context(Backend& backend, int ordinal);

  // Every call into the driver or a library needs this first: any thread may be the caller, and
  // other code may have changed the thread's context.
  void make_current() const { TANDEM_CU(cuCtxSetCurrent, context_); }
  // For destructors, which cannot report an error. A fault on the GPU is seen again by the next
  // call that is checked.
  void try_make_current() const noexcept { driver().cuCtxSetCurrent(context_); }
  // Precedes freeing what queued work may still use.
  void try_finish_work() const noexcept;

  std::shared_ptr<std::byte[]> allocate_pinned(int64_t bytes) const;

  CUstream compute_stream() const { return compute_; }
  CUstream copy_stream() const { return copy_; }
  // Capturing on the compute stream would swallow the work of other threads.
  CUstream capture_stream() const { return capture_; }

 private:
  Backend& backend_;
  CUcontext context_ = nullptr;
  CUstream compute_ = nullptr;
  CUstream copy_ = nullptr;
  CUstream capture_ = nullptr;
};

// The device is a GPU that is present.
const Context& context_of(Device device);

DeviceFacts query_facts(int ordinal);

inline CUdeviceptr address(const void* device) { return std::bit_cast<CUdeviceptr>(device); }

}  // namespace tandem::cuda
