#include "ops/tuning/measure.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>

#include "ops/reference/kernels.h"
#include "runtime/buffer.h"
#include "runtime/host.h"
#include "runtime/random.h"
#include "runtime/stopwatch.h"
#include "runtime/threads.h"

namespace tandem {
namespace {

// Inputs repeat with this period. It is prime, so that no stride lines up with it.
constexpr int64_t kPeriod = 65521;
// A weight's gradient sums millions of terms for each, so it gets fewer.
constexpr int64_t kMostSamples = 48;
constexpr int64_t kLeastSamples = 16;
constexpr int64_t kFlopsForSamples = 10'000'000;

// A model with such layers has too many weights for the caches, so inference finds each in memory.
constexpr int64_t kColdWeights = 128 << 10;

constexpr int kLeastRounds = 3;
constexpr int kMostRounds = 20;
constexpr double kSecondsToSpend = 0.05;
constexpr double kColdSeconds = 2e-3;

// In every floating-point type.
constexpr uint8_t kNotANumber = 0xff;

void fill(const Buffer& buffer, const std::vector<std::byte>& pattern) {
  Stream& stream = buffer.device().backend().stream();
  int64_t done = std::min(std::ssize(pattern), buffer.bytes());
  stream.upload(buffer.data(), pattern.data(), done);
  for (; done < buffer.bytes(); done *= 2) {
    stream.copy(buffer.data() + done, buffer.data(), std::min(done, buffer.bytes() - done));
  }
}

// The largest difference, over the RMS of what was expected.
double relative_difference(std::span<const double> actual, std::span<const double> expected) {
  double largest = 0;
  double squares = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double difference = std::abs(actual[i] - expected[i]);
    if (std::isnan(difference)) return std::numeric_limits<double>::infinity();
    largest = std::max(largest, difference);
    squares += expected[i] * expected[i];
  }
  return largest == 0 ? 0 : largest / std::sqrt(squares / static_cast<double>(actual.size()));
}

// Scratch operands for one problem, and the right values of a sample of its output.
class TestBench {
 public:
  TestBench(const Problem& problem, int64_t workspace_bytes)
      : types_(problem.outputs),
        stream_(problem.device.backend().stream()),
        workspace_(problem.device, workspace_bytes),
        is_weight_cold_(problem.has_steady_weight && problem.inputs[1].elements() >= kColdWeights) {
    Random random{0};
    std::deque<std::vector<std::byte>> patterns;
    std::vector<HostOperand> operands;
    for (const TensorType& type : problem.inputs) {
      std::vector<std::byte>& pattern = patterns.emplace_back(kPeriod * size_of(type.dtype()));
      for (int64_t i = 0; i < kPeriod; ++i) {
        store_element(pattern.data(), type.dtype(), i, random.uniform(-1, 1));
      }
      fill(inputs_.emplace_back(problem.device, type.bytes()), pattern);
      input_pointers_.push_back(inputs_.back().data());
      operands.emplace_back(type, pattern.data(), kPeriod);
    }
    for (const TensorType& type : types_) {
      output_pointers_.push_back(outputs_.emplace_back(problem.device, type.bytes()).data());
    }
    // This also keeps the faults of fresh pages out of the first candidate's time.
    for (const Buffer* buffer : {&workspace_, &outputs_[0]}) {
      stream_.fill(buffer->data(), kNotANumber, buffer->bytes());
    }

    const HostOperand output(types_[0], nullptr);
    const int64_t flops = problem.op.cost(problem.inputs, types_).flops / types_[0].elements();
    std::vector<Shape> indices(
        std::clamp(kFlopsForSamples / std::max<int64_t>(flops, 1), kLeastSamples, kMostSamples));
    for (Shape& index : indices) {
      // Borders are where kernels go wrong, so each axis is often at one of its ends.
      for (const int64_t size : types_[0].shape()) {
        const int64_t place = random.below(6);
        index.push_back(place == 0 ? 0 : place == 1 ? size - 1 : random.below(size));
      }
      sample_offsets_.push_back(output.offset(index));
    }
    samples_.resize(indices.size());
    parallel_for(problem.threads, std::ssize(indices), [&](int64_t i, int) {
      samples_[i] = reference_element(problem.op, operands, indices[i]);
    });
  }

  const void* input(int number) const { return input_pointers_.at(number); }

  double time(Kernel& kernel) {
    throw_if_interrupted();
    if (is_weight_cold_) {
      evict({inputs_[1].data(), static_cast<size_t>(inputs_[1].bytes())});
      evict(kernel.own_weight());
    }
    const std::unique_ptr<Event> start = stream_.record();
    kernel.run({input_pointers_, output_pointers_, workspace_.data(), stream_});
    return stream_.record()->seconds_since(*start);
  }

  // So that a kernel which writes nothing cannot pass on the results of the one before.
  void spoil_outputs() {
    const int64_t size = size_of(types_[0].dtype());
    for (const int64_t offset : sample_offsets_) {
      stream_.fill(outputs_[0].data() + offset * size, kNotANumber, size);
    }
    for (size_t i = 1; i < outputs_.size(); ++i) {
      stream_.fill(outputs_[i].data(), kNotANumber, outputs_[i].bytes());
    }
  }

  double error() {
    std::vector<double> sampled;
    sampled.reserve(sample_offsets_.size());
    for (const int64_t offset : sample_offsets_) sampled.push_back(read(0, offset, 1)[0]);
    double largest = relative_difference(sampled, samples_);
    // The first candidate's are held against themselves, which shows any that it left unwritten.
    for (size_t i = 1; i < types_.size(); ++i) {
      const std::vector<double> found = read(i, 0, types_[i].elements());
      largest = std::max(largest,
                         relative_difference(found, statistics_.empty() ? found : statistics_[i]));
    }
    return largest;
  }

  // Further outputs are statistics of the first, which would take the reference minutes. So the
  // first candidate that is right sets them for the rest.
  void trust_statistics() {
    if (!statistics_.empty()) return;
    statistics_.resize(types_.size());
    for (size_t i = 1; i < types_.size(); ++i) statistics_[i] = read(i, 0, types_[i].elements());
  }

 private:
  std::vector<double> read(size_t output, int64_t offset, int64_t count) {
    const DType dtype = types_[output].dtype();
    std::vector<std::byte> bytes(count * size_of(dtype));
    stream_.download(bytes.data(), outputs_[output].data() + offset * size_of(dtype),
                     std::ssize(bytes));
    std::vector<double> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = load_element(bytes.data(), dtype, i);
    return values;
  }

  Types types_;
  Stream& stream_;
  std::deque<Buffer> inputs_;
  std::vector<const void*> input_pointers_;
  std::deque<Buffer> outputs_;
  std::vector<void*> output_pointers_;
  Buffer workspace_;
  bool is_weight_cold_;
  std::vector<int64_t> sample_offsets_;
  std::vector<double> samples_;
  std::vector<std::vector<double>> statistics_;
};

}  // namespace

int64_t operand_bytes(const Problem& problem) {
  int64_t bytes = 0;
  for (const Types* types : {&problem.inputs, &problem.outputs}) {
    for (const TensorType& type : *types) bytes += round_up(type.bytes(), kAlignment);
  }
  return bytes;
}

bool is_accurate(const Problem& problem, const Trial& trial) {
  if (problem.outputs[0].dtype() != DType::kF32) return trial.error <= 5e-2;
  return trial.error <= (problem.tf32 ? 1e-2 : 1e-3);
}

void measure(const Problem& problem, std::span<const Candidate> candidates, std::span<Trial> trials,
             const KernelTable& table) {
  struct Runner {
    Trial* trial;
    std::unique_ptr<Kernel> kernel;
  };
  std::vector<Runner> runners;
  int64_t workspace_bytes = 0;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (!trials[i].rejection.empty()) continue;
    runners.push_back({&trials[i]});
    workspace_bytes = std::max(workspace_bytes, candidates[i].workspace_bytes);
  }
  if (runners.empty()) return;

  TestBench bench(problem, workspace_bytes);
  for (auto& [trial, kernel] : runners) {
    const Candidate& candidate = candidates[trial - trials.data()];
    trial->runs = 1;
    bench.spoil_outputs();
    try {
      kernel = candidate.make_with_weight ? candidate.make_with_weight(bench.input(1))
                                          : candidate.make();
      trial->seconds = bench.time(*kernel);
      trial->error = bench.error();
    } catch (const Interrupted&) {
      throw;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      warn(fmt::format("fast-run leaves out {} for {}: {}", candidate.name, problem.text(),
                       error.what()));
      trial->seconds = std::numeric_limits<double>::infinity();
      trial->error = std::numeric_limits<double>::quiet_NaN();
    }
    if (is_accurate(problem, *trial)) bench.trust_statistics();
  }
  std::erase_if(runners, [&](const Runner& r) { return !is_accurate(problem, *r.trial); });
  if (target_of(problem.device).loads_kernels_late) {
    for (const auto& [trial, kernel] : runners) trial->seconds = bench.time(*kernel);
  }

  // The candidates take turns, so that a slow moment of the machine does not decide.
  const Stopwatch stopwatch;
  for (int round = 1; round < kMostRounds && !runners.empty(); ++round) {
    const auto seconds = [](const Runner& runner) { return runner.trial->seconds; };
    const double best = seconds(*std::ranges::min_element(runners, {}, seconds));
    // A first run is cold, so it may be further behind and still stay in. So may a kernel that
    // fuses: there are few of those, and one busy moment must not cost a layer its Winograd.
    const auto bar = [&](const Runner& r) {
      const bool is_lenient =
          round == 1 || (round < kLeastRounds && table.fuses(r.trial->algorithm));
      return is_lenient ? best * 1.5 + kColdSeconds : best * 1.15;
    };
    // The best that fuses may be chosen from further behind, so it has to meet the same moments.
    const auto rank = [&](const Runner& r) {
      return std::pair(!table.fuses(r.trial->algorithm), seconds(r));
    };
    const Trial* fusing = std::ranges::min_element(runners, {}, rank)->trial;
    std::erase_if(runners,
                  [&](const Runner& r) { return seconds(r) > bar(r) && r.trial != fusing; });
    if (round >= 2 && runners.size() == 1) break;
    if (round >= kLeastRounds && stopwatch.seconds() > kSecondsToSpend) break;
    for (const auto& [trial, kernel] : runners) {
      trial->seconds = std::min(trial->seconds, bench.time(*kernel));
      ++trial->runs;
    }
  }
}

}  // namespace tandem
