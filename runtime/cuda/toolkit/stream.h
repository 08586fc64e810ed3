#pragma once

#include <mutex>

#include "runtime/cuda/toolkit/context.h"

namespace tandem::cuda {

class GpuStream final : public Stream {
 public:
  GpuStream(const Context& context, CUstream stream) : context_(context), stream_(stream) {}

  // The driver's handle of a GPU's stream, with its context made current.
  static CUstream enter(Stream& stream);
  CUstream handle() const { return stream_; }

  void upload(void* device, const void* host, int64_t bytes) override;
  void download(void* host, const void* device, int64_t bytes) override;
  void copy(void* to, const void* from, int64_t bytes) override;
  void fill(void* device, uint8_t byte, int64_t bytes) override;
  std::unique_ptr<Event> record() override;
  void synchronize() override;
  std::unique_ptr<Event> upload_beside(void* device, const void* pinned, int64_t bytes,
                                       const Event& after) override;
  std::unique_ptr<Event> download_beside(void* pinned, const void* device, int64_t bytes,
                                         const Event& after) override;
  void wait(const Event& event) override;
  bool can_capture() const override { return true; }
  std::unique_ptr<Recording> capture(const std::function<void(Stream&)>& work) override;

 private:
  // Small uploads go through pinned pages, which are used in turn. The host then waits only if it
  // gets a whole round ahead of the GPU.
  struct Page {
    std::shared_ptr<std::byte[]> data;
    std::unique_ptr<Event> copied;
  };
  void upload_through_page(void* device, const void* host, int64_t bytes);

  const Context& context_;
  CUstream stream_;
  // All the streams of a context capture on one.
  static inline std::mutex capture_mutex_;
  std::mutex pages_mutex_;
  std::array<Page, 4> pages_;
  size_t page_ = 0;
  int64_t page_used_ = 0;
};

}  // namespace tandem::cuda
