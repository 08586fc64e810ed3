#include "runtime/session.h"

#include "runtime/backend.h"
#include "runtime/error.h"

namespace tandem {
namespace {

static_assert(std::atomic<bool>::is_always_lock_free, "signal handlers cancel");

thread_local SessionState* entered_session = nullptr;

}  // namespace

Session SessionState::for_a_run(std::shared_ptr<Listener> own_listener) const {
  auto state = std::make_shared<SessionState>();
  state->common = common;
  state->listener = std::move(own_listener);
  state->threads = threads.load();
  return Session(std::move(state));
}

SessionState::OnDevice& SessionState::on(Backend& backend) {
  const std::lock_guard lock(devices_mutex_);
  OnDevice& own = devices_[&backend];
  if (!own.allocator) own.allocator = std::make_shared<CachingAllocator>(backend.memory());
  return own;
}

SessionState& current_session() {
  // Never destroyed, so static tensors may outlive main.
  static const auto* const usual = new Session();
  return entered_session != nullptr ? *entered_session : *usual->state();
}

Session::Session(SessionOptions options) : state_(std::make_shared<SessionState>()) {
  state_->common->cache_dir = std::move(options.cache_dir);
  state_->common->command = std::move(options.command);
  if (options.listener) state_->listener = std::move(options.listener);
  if (!options.threads) return;
  const InSession entered(*this);
  set_cpu_threads(*options.threads);
}

Session Session::current() { return Session(current_session().shared_from_this()); }

void Session::cancel() const noexcept { state_->common->is_cancelled = true; }

void Session::resume() const noexcept { state_->common->is_cancelled = false; }

MemoryUse Session::memory(Device device) const {
  const MemoryStats stats = state_->on(device.backend()).allocator->stats();
  return {stats.in_use, stats.peak_in_use};
}

InSession::InSession(Session session)
    : session_(std::move(session)),
      previous_(std::exchange(entered_session, session_.state().get())) {}

InSession::~InSession() { entered_session = previous_; }

void tell(MessageKind kind, std::string_view text) {
  const SessionState& session = current_session();
  const std::lock_guard lock(session.common->listener_mutex);
  session.listener->heard(kind, text);
}

void show_progress(std::string_view activity, double done, std::string_view detail) {
  SessionState& session = current_session();
  ++session.advances;
  const std::lock_guard lock(session.common->listener_mutex);
  if (!session.is_quiet) session.listener->advanced(activity, done, detail);
}

void warn(std::string_view message) { tell(MessageKind::kWarning, message); }

bool interrupt_requested() { return current_session().common->is_cancelled; }

void throw_if_interrupted() {
  if (interrupt_requested()) throw Interrupted();
}

}  // namespace tandem
