#include "runtime/backend.h"

#include "runtime/error.h"
#include "runtime/session.h"

namespace tandem {
namespace {

thread_local const OnStream* innermost_stream = nullptr;

void keep_order(Stream& earlier, Stream& later) {
  if (&earlier != &later) later.wait(*earlier.record());
}

}  // namespace

std::unique_ptr<Recording> Stream::capture(const std::function<void(Stream&)>&) {
  fail<Error>("internal error, please report it: this stream cannot capture");
}

CachingAllocator& Backend::allocator() { return *current_session().on(*this).allocator; }

Stream& Backend::stream() {
  for (const OnStream* scope = innermost_stream; scope != nullptr; scope = scope->previous_) {
    if (&scope->backend_ == this) return scope->stream_;
  }
  return own_stream();
}

OnStream::OnStream(Device device, void* stream)
    : backend_(device.backend()),
      before_(backend_.stream()),
      stream_(backend_.callers_stream(stream)),
      previous_(innermost_stream) {
  keep_order(before_, stream_);
  innermost_stream = this;
}

OnStream::~OnStream() {
  innermost_stream = previous_;
  try {
    keep_order(stream_, before_);
  } catch (const std::exception&) {
    // A fault on the GPU is seen again by the next call that is checked.
    return;
  }
}

}  // namespace tandem
