#include "profiler/recording/recorder.h"

#include <algorithm>

#include "profiler/analysis/statistics.h"
#include "profiler/recording/kernel_describer.h"
#include "profiler/recording/memory_recorder.h"
#include "runtime/error.h"
#include "runtime/layer_names.h"
#include "runtime/scoped_value.h"
#include "runtime/stopwatch.h"

namespace tandem::profiler {

class StepTimer : public Observer {
 public:
  StepTimer(Device device, size_t kernels)
      : stream_(device.backend().stream()),
        start_(target_of(device).queues_work ? stream_.record() : nullptr) {
    samples_.reserve(kernels);
    ops_.reserve(kernels);
  }

  void launching() override {
    if (start_) events_.push_back(stream_.record());
    samples_.push_back({.host_start = clock_.seconds()});
  }
  void launch_returned() override { samples_.back().host_end = clock_.seconds(); }
  void launched(const Launch& launch) override {
    if (start_) events_.push_back(stream_.record());
    ops_.push_back(launch.op);
  }
  // Tuning runs kernels outside any launch.
  void copied_layout(double seconds) override {
    if (samples_.size() > ops_.size()) samples_.back().layout_copy += seconds;
  }
  void ran_fused_loops(double seconds) override {
    if (samples_.size() > ops_.size()) samples_.back().loops += seconds;
  }

  int64_t kernels() const { return std::ssize(ops_); }
  const std::vector<std::string_view>& ops() const { return ops_; }

  StepSample finish(double input_seconds) {
    stream_.synchronize();
    const double seconds = clock_.seconds();
    for (size_t i = 0; i < samples_.size(); ++i) {
      KernelSample& sample = samples_[i];
      sample.device_start = start_ ? events_[2 * i]->seconds_since(*start_) : sample.host_start;
      sample.device_end = start_ ? events_[2 * i + 1]->seconds_since(*start_) : sample.host_end;
    }
    return {input_seconds, seconds, std::move(samples_)};
  }

 private:
  Stream& stream_;
  // Null on a CPU, whose kernels end before their launches return.
  std::unique_ptr<Event> start_;
  std::vector<std::unique_ptr<Event>> events_;
  std::vector<KernelSample> samples_;
  std::vector<std::string_view> ops_;
  Stopwatch clock_;
};

namespace {

class FirstStepObserver final : public StepTimer {
 public:
  FirstStepObserver(Device device, MemoryRecorder& memory)
      : StepTimer(device, 0), memory_(memory) {}

  void launched(const Launch& launch) override {
    StepTimer::launched(launch);
    records.push_back(describer_.describe(launch));
  }
  void allocated(const CachingAllocator& allocator, const void* data) override {
    memory_.allocated(allocator, data, kernels());
  }
  void freed(const void* data, const LiveTensor& tensor) override {
    memory_.freed(data, tensor, kernels());
    describer_.forget(data);
  }
  void entering_arena(const std::vector<TensorLife>& lives) override {
    memory_.entering_arena(lives, kernels());
  }

  std::vector<KernelRecord> records;

 private:
  MemoryRecorder& memory_;
  KernelDescriber describer_;
};

std::vector<double> over_steps(const std::vector<StepSample>& steps, auto&& figure) {
  std::vector<double> values(steps.size());
  std::ranges::transform(steps, values.begin(), figure);
  return values;
}

std::vector<Stretch> stretch_means(std::span<const double> seconds, std::span<const double> idle) {
  std::vector<Stretch> stretches;
  for (const auto [first, size] : stretches_of(seconds.size()))
    stretches.push_back({mean(seconds.subspan(first, size)), mean(idle.subspan(first, size))});
  return stretches;
}

void summarize(const std::vector<StepSample>& steps, size_t number, KernelRecord& record) {
  const auto samples = [&](auto&& figure) {
    return over_steps(steps, [&](const StepSample& step) {
      return figure(step.kernels[number], number > 0 ? step.kernels[number - 1] : KernelSample());
    });
  };
  using Sample = const KernelSample&;
  const std::vector<double> device =
      samples([](Sample now, Sample) { return now.device_end - now.device_start; });
  record.device = Span{median(device)};
  record.fastest = std::ranges::min(device);
  record.slowest = std::ranges::max(device);
  const std::vector<double> idle =
      samples([](Sample now, Sample before) { return now.device_start - before.device_end; });
  record.idle = median(idle);
  record.stretches = stretch_means(device, idle);
  record.loops = median(samples([](Sample now, Sample) { return now.loops; }));
  record.layout_copy = median(samples([](Sample now, Sample) { return now.layout_copy; }));
  const double lead =
      median(samples([](Sample now, Sample before) { return now.host_start - before.host_end; }));
  record.host =
      Span{lead + median(samples([](Sample now, Sample) { return now.host_end - now.host_start; })),
           lead};
}

// An exporter that folds a weight gives it a number for a name. Its update then goes with the layer
// that first reads it.
void place_nameless_updates(Profile& profile) {
  std::unordered_map<std::string, std::string> readers;
  for (KernelRecord& kernel : profile.kernels) {
    for (const Operand& input : kernel.inputs) {
      if (input.name.starts_with("onnx::") || input.name.starts_with("val_"))
        readers.try_emplace(input.name, module_path(kernel.sources[0].layer));
    }
    for (Source& source : kernel.sources) {
      const auto reader = readers.find(source.layer);
      if (source.phase == "update" && reader != readers.end())
        source.layer = reader->second + '.' + source.layer;
    }
  }
}

}  // namespace

// A recorded step on a GPU is launched kernel by kernel, and not as one CUDA graph. Leaving every
// other step alone shows what that costs.
bool Recorder::wants_step() const {
  return steps_.size() < kMostSteps && (!target_of(device_).queues_work ||
                                        steps_.size() <= described_.unrecorded_step_seconds.size());
}

// With no timer, the step runs unrecorded.
struct Recorder::OpenStep {
  double input_seconds = 0;
  std::optional<MemoryRecorder> memory;
  std::unique_ptr<StepTimer> timer;
  std::optional<ScopedValue<Observer*>> observing;
  std::optional<std::pair<std::string_view, Origin>> foreign;
  Stopwatch clock;
};

void Recorder::start(double input_seconds) {
  if (open_) fail("a profile's step has started already");
  device_.backend().stream().synchronize();
  auto step = std::make_shared<OpenStep>(input_seconds);
  if (wants_step()) {
    step->timer = steps_.empty()
                      ? std::make_unique<FirstStepObserver>(device_, step->memory.emplace(device_))
                      : std::make_unique<StepTimer>(device_, ops_.size());
    step->observing.emplace(current_observer(), step->timer.get());
  }
  open_ = std::move(step);
}

void Recorder::finish() {
  if (!open_) fail("no step of the profile has started");
  finish_foreign();
  const std::shared_ptr<OpenStep> step = std::exchange(open_, nullptr);
  step->observing.reset();
  if (!step->timer) {
    device_.backend().stream().synchronize();
    if (described_.unrecorded_step_seconds.size() < kMostSteps)
      described_.unrecorded_step_seconds.push_back(step->input_seconds + step->clock.seconds());
    return;
  }
  StepTimer& timer = *step->timer;
  StepSample sample = timer.finish(step->input_seconds);
  if (timer.kernels() == 0) return;
  if (step->memory) {
    ops_ = timer.ops();
    described_.kernels = std::move(dynamic_cast<FirstStepObserver&>(timer).records);
    std::move(*step->memory).finish(timer.kernels(), described_);
  } else if (timer.ops() != ops_) {
    fail(
        "a profile is of steps that are alike, but step {} launched other kernels than the "
        "first: {}, not {}. "
        "Run a step before the first one that is recorded, so that all is compiled.",
        steps_.size() + 1, timer.kernels(), ops_.size());
  }
  steps_.push_back(std::move(sample));
}

void Recorder::record(const std::function<void()>& step, double input_seconds) {
  start(input_seconds);
  try {
    step();
  } catch (...) {
    abandon();
    throw;
  }
  finish();
}

void Recorder::start_foreign(const std::string& op, const Origin& origin) {
  if (!open_ || !open_->timer || open_->foreign) return;
  open_->foreign.emplace(*foreign_ops_.insert(op).first, origin);
  current_observer() = nullptr;
  open_->timer->launching();
}

void Recorder::finish_foreign() {
  if (!open_ || !open_->foreign) return;
  const auto [op, origin] = *std::exchange(open_->foreign, std::nullopt);
  open_->timer->launch_returned();
  open_->timer->launched({.device = device_, .op = op, .text = op, .origin = origin});
  current_observer() = open_->timer.get();
}

Profile Recorder::profile() const {
  if (ops_.empty()) fail("there is no profile: no step has launched a kernel");
  Profile profile = described_;
  profile.run = {
      .device = device_.name(), .hardware = device_.backend().hardware(), .threads = cpu_threads()};
  for (size_t i = 0; i < profile.kernels.size(); ++i) summarize(steps_, i, profile.kernels[i]);
  using Step = const StepSample&;
  profile.step_seconds =
      over_steps(steps_, [](Step step) { return step.input_seconds + step.seconds; });
  const std::vector<double> inputs =
      over_steps(steps_, [](Step step) { return step.input_seconds; });
  const std::vector<double> tails = over_steps(steps_, [](Step step) {
    return std::max(step.seconds - step.kernels.back().device_end, 0.0);
  });
  profile.input_seconds = median(inputs);
  profile.tail_seconds = median(tails);
  profile.stretches = stretch_means(inputs, tails);
  place_nameless_updates(profile);
  return profile;
}

}  // namespace tandem::profiler
