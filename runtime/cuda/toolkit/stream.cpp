#include "runtime/cuda/toolkit/stream.h"

#include <cstring>

#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem::cuda {
namespace {

constexpr int64_t kSmallUpload = 64 << 10;
constexpr int64_t kPageBytes = 256 << 10;

class GpuEvent final : public Event {
 public:
  explicit GpuEvent(const Context& context) : context_(context) {
    TANDEM_CU(cuEventCreate, &event_, CU_EVENT_DEFAULT);
  }
  // The driver keeps an event that is still awaited until it is done with it.
  ~GpuEvent() override {
    context_.try_make_current();
    driver().cuEventDestroy(event_);
  }
  GpuEvent(const GpuEvent&) = delete;
  GpuEvent& operator=(const GpuEvent&) = delete;

  static CUevent handle(const Event& event) { return dynamic_cast<const GpuEvent&>(event).event_; }

  double seconds_since(const Event& earlier) const override {
    earlier.synchronize();
    synchronize();
    float milliseconds = 0;
    TANDEM_CU(cuEventElapsedTime, &milliseconds, handle(earlier), event_);
    return milliseconds * 1e-3;
  }

  void synchronize() const override {
    context_.make_current();
    TANDEM_CU(cuEventSynchronize, event_);
  }

 private:
  const Context& context_;
  CUevent event_ = nullptr;
};

class GpuGraph final : public Recording {
 public:
  GpuGraph(const Context& context, CUgraph graph) : context_(context) {
    TANDEM_CU(cuGraphInstantiateWithFlags, &executable_, graph, 0);
  }
  // The driver keeps a graph that is still running until it ends.
  ~GpuGraph() override {
    context_.try_make_current();
    driver().cuGraphExecDestroy(executable_);
  }
  GpuGraph(const GpuGraph&) = delete;
  GpuGraph& operator=(const GpuGraph&) = delete;

  void replay(Stream& stream) override {
    TANDEM_CU(cuGraphLaunch, executable_, GpuStream::enter(stream));
  }

 private:
  const Context& context_;
  CUgraphExec executable_ = nullptr;
};

}  // namespace

CUstream GpuStream::enter(Stream& stream) {
  const auto* self = dynamic_cast<const GpuStream*>(&stream);
  if (self == nullptr) fail("a GPU's kernel can run only on a GPU that is present");
  self->context_.make_current();
  return self->stream_;
}

void GpuStream::upload(void* device, const void* host, int64_t bytes) {
  if (bytes <= kSmallUpload) return upload_through_page(device, host, bytes);
  TANDEM_CU(cuMemcpyHtoDAsync, address(device), host, bytes, enter(*this));
  // The host's memory may be pinned, and the copy then reads it after the call has returned.
  synchronize();
}

void GpuStream::upload_through_page(void* device, const void* host, int64_t bytes) {
  const std::lock_guard lock(pages_mutex_);
  if (page_used_ + bytes > kPageBytes) {
    pages_[page_].copied = record();
    const size_t next = (page_ + 1) % pages_.size();
    if (pages_[next].copied) pages_[next].copied->synchronize();
    page_ = next;
    page_used_ = 0;
  }
  Page& page = pages_[page_];
  if (!page.data) page.data = context_.allocate_pinned(kPageBytes);
  std::byte* staged = page.data.get() + page_used_;
  page_used_ += round_up(bytes, kAlignment);
  std::memcpy(staged, host, bytes);
  TANDEM_CU(cuMemcpyHtoDAsync, address(device), staged, bytes, enter(*this));
}

void GpuStream::download(void* host, const void* device, int64_t bytes) {
  TANDEM_CU(cuMemcpyDtoHAsync, host, address(device), bytes, enter(*this));
  synchronize();
}

void GpuStream::copy(void* to, const void* from, int64_t bytes) {
  TANDEM_CU(cuMemcpyDtoDAsync, address(to), address(from), bytes, enter(*this));
}

void GpuStream::fill(void* device, uint8_t byte, int64_t bytes) {
  TANDEM_CU(cuMemsetD8Async, address(device), byte, bytes, enter(*this));
}

std::unique_ptr<Event> GpuStream::record() {
  context_.make_current();
  auto event = std::make_unique<GpuEvent>(context_);
  TANDEM_CU(cuEventRecord, GpuEvent::handle(*event), stream_);
  return event;
}

void GpuStream::synchronize() { TANDEM_CU(cuStreamSynchronize, enter(*this)); }

std::unique_ptr<Event> GpuStream::upload_beside(void* device, const void* pinned, int64_t bytes,
                                                const Event& after) {
  GpuStream beside(context_, context_.copy_stream());
  beside.wait(after);
  TANDEM_CU(cuMemcpyHtoDAsync, address(device), pinned, bytes, enter(beside));
  return beside.record();
}

std::unique_ptr<Event> GpuStream::download_beside(void* pinned, const void* device, int64_t bytes,
                                                  const Event& after) {
  GpuStream beside(context_, context_.copy_stream());
  beside.wait(after);
  TANDEM_CU(cuMemcpyDtoHAsync, pinned, address(device), bytes, enter(beside));
  return beside.record();
}

void GpuStream::wait(const Event& event) {
  TANDEM_CU(cuStreamWaitEvent, enter(*this), GpuEvent::handle(event), CU_EVENT_WAIT_DEFAULT);
}

std::unique_ptr<Recording> GpuStream::capture(const std::function<void(Stream&)>& work) {
  const std::lock_guard lock(capture_mutex_);
  GpuStream capturing(context_, context_.capture_stream());
  // In this mode other threads may go on allocating and waiting.
  TANDEM_CU(cuStreamBeginCapture, enter(capturing), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  // The capture has to end, whatever happens, or the stream is lost.
  std::exception_ptr failure;
  try {
    work(capturing);
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph graph = nullptr;
  const CUresult ended = driver().cuStreamEndCapture(capturing.stream_, &graph);
  const std::unique_ptr<CUgraph_st, CUresult (*)(CUgraph)> owner(graph, driver().cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(ended, "cuStreamEndCapture");
  return std::make_unique<GpuGraph>(context_, graph);
}

}  // namespace tandem::cuda
