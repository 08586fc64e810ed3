#include "profiler/files/profile_file.h"
#include "profiler/files/trace_file.h"
#include "runtime/files.h"
#include "tandem/profile.h"

namespace tandem {

Profiler::Profiler(Device device) : recorder_(std::make_shared<profiler::Recorder>(device)) {}

void Profiler::step(const std::function<void()>& function) { recorder_->record(function); }

void Profiler::start_step() { recorder_->start(); }

void Profiler::finish_step() { recorder_->finish(); }

void Profiler::abandon_step() { recorder_->abandon(); }

void Profiler::start_foreign(const std::string& op, const std::string& layer, bool is_backward) {
  recorder_->start_foreign(op, {layer, is_backward ? Phase::kBackward : Phase::kForward});
}

void Profiler::finish_foreign() { recorder_->finish_foreign(); }

void Profiler::save(const std::filesystem::path& path) const {
  write_file(path, profiler::format_profile(recorder_->profile()));
}

void Profiler::save_trace(const std::filesystem::path& path) const {
  write_file(path, profiler::format_trace(recorder_->profile(), recorder_->steps()));
}

}  // namespace tandem
