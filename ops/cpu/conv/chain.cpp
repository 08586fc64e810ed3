// A task takes one band of an image through a chain's links. To each link's usual kernel, on one
// thread, the band is a small image of its own.
#include "ops/cpu/conv/chain.h"

#include <map>

#include "ops/cpu/conv/algorithms.h"
#include "runtime/threads.h"

namespace tandem::conv {
namespace {

// What a band's links hand on shares the second-level cache with their weights.
constexpr int64_t kHandedBytes = 512 << 10;
// The busiest thread's arithmetic, over an even share of what the links take apart.
constexpr double kMostWork = 1.1;

// The lines of one image that a link reads and makes for a band.
struct Slice {
  Range source;
  Range target;
  int64_t padding_above;
  int64_t padding_below;
};
using Band = std::vector<Slice>;

int64_t line_bytes(const Contraction& op) {
  const TensorType image = op.conv.infer(op.conv_inputs)[0];
  return op.outputs[0].bytes() / (image.dim(0) * image.dim(2));
}

// Every image is cut in the same way: into the fewest bands that fit in cache, or else into the
// most that are efficient.
class ChainSplit {
 public:
  ChainSplit(const Chain& chain, int threads) : threads_(threads) {
    for (const auto& [op, inputs] : chain.links) {
      geometries_.emplace_back(op.conv, op.conv_inputs);
      line_bytes_.push_back(line_bytes(op));
    }
    images = geometries_[0].input.dim(0);
    const int64_t lines = geometries_.back().output.dim(2);
    std::optional<int64_t> best;
    for (int64_t count = 1; count <= lines; ++count) {
      cut(count);
      if (!is_efficient()) continue;
      best = count;
      int64_t handed = 0;
      for (size_t link = 0; link + 1 < geometries_.size(); ++link) handed += most_bytes(link);
      if (handed <= kHandedBytes) break;
    }
    cut(best.value_or(1));
  }

  int64_t tasks() const { return images * std::ssize(bands); }
  int64_t most_bytes(size_t link) const {
    int64_t lines = 0;
    for (const Band& band : bands) lines = std::max(lines, band[link].target.size());
    return lines * line_bytes_[link];
  }
  bool is_efficient() const {
    std::vector<double> of_band(bands.size());
    double whole = 0;
    for (size_t link = 0; link < geometries_.size(); ++link) {
      const TensorType& output = geometries_[link].output;
      const auto flops = static_cast<double>(conv_cost(geometries_[link].weight, output).flops);
      whole += flops;
      for (size_t band = 0; band < bands.size(); ++band) {
        of_band[band] += flops * static_cast<double>(bands[band][link].target.size()) /
                         static_cast<double>(images * output.dim(2));
      }
    }
    double most = 0;
    for (int thread = 0; thread < threads_; ++thread) {
      const Range share = Range{0, tasks()}.share(thread, threads_);
      double work = 0;
      for (int64_t task = share.begin; task < share.end; ++task)
        work += of_band[task % bands.size()];
      most = std::max(most, work);
    }
    return most * threads_ <= kMostWork * whole;
  }

  int64_t images;
  std::vector<Band> bands;

 private:
  void cut(int64_t count) {
    const Range lines{0, geometries_.back().output.dim(2)};
    bands.clear();
    for (int64_t i = 0; i < count; ++i) bands.push_back(band_of(lines.share(i, count)));
  }

  Band band_of(Range lines) const {
    Band band(geometries_.size());
    for (size_t link = band.size(); link-- > 0;) {
      const ConvGeometry& conv = geometries_[link];
      const ConvOptions& options = conv.options;
      const int64_t span = (conv.weight.dim(2) - 1) * options.dilation[0] + 1;
      const Range reached{lines.begin * options.stride[0] - options.padding[0],
                          (lines.end - 1) * options.stride[0] - options.padding[0] + span};
      const Range source = reached.within({0, conv.input.dim(2)});
      band[link] = {source, lines, source.begin - reached.begin, reached.end - source.end};
      lines = source;
    }
    return band;
  }

  int threads_;
  std::vector<ConvGeometry> geometries_;
  std::vector<int64_t> line_bytes_;
};

Contraction sliced(Contraction op, const Slice& slice) {
  Conv conv = op.conv.get<Conv>();
  conv.options.padding[0] = slice.padding_above;
  conv.options.padding[2] = slice.padding_below;
  op.conv = conv;
  TensorType& source = op.conv_inputs[0];
  source = {source.dtype(),
            {1, source.dim(1), slice.source.size(), source.dim(3)},
            Layout::kChannelsLast};
  const TensorType target = conv.infer(op.conv_inputs)[0];
  op.outputs = {target.with(op.outputs[0].dtype())};
  op.prologues[0].extents[0] = source.dim(2) * source.dim(3);
  op.epilogue->extents[0] = target.dim(2) * target.dim(3);
  return op;
}

struct Plan {
  Plan(Chain given, int thread_count, const TileCompiler& compile)
      : chain(std::move(given)), threads(thread_count), split(chain, threads) {
    std::map<std::array<int64_t, 4>, size_t> known;
    int64_t most_workspace = 0;
    for (const Band& band : split.bands) {
      for (int64_t link = 0; link < std::ssize(band); ++link) {
        const Slice& slice = band[link];
        const auto [entry, is_new] =
            known.try_emplace({link, slice.source.size(), slice.padding_above, slice.padding_below},
                              algorithms.size());
        algorithm_of_slice.push_back(entry->second);
        if (!is_new) continue;
        const Contraction& op = chain.links[link].op;
        algorithms.push_back(named_algorithm({sliced(op, slice), 1, compile}, op.algorithm));
        most_workspace = std::max(most_workspace, algorithms.back().workspace_bytes);
      }
    }
    for (size_t link = 0; link + 1 < chain.links.size(); ++link)
      handed.push_back(scratch.add<std::byte>(split.most_bytes(link)));
    workspace = scratch.add<std::byte>(most_workspace);
  }

  Chain chain;
  int threads;
  ChainSplit split;
  // Most bands are alike, and share them.
  std::vector<Algorithm> algorithms;
  // By band, and then by link.
  std::vector<size_t> algorithm_of_slice;

  Space scratch;
  std::vector<Space::Piece<std::byte>> handed;
  Space::Piece<std::byte> workspace;
};

class ChainKernel final : public Kernel, Plan {
 public:
  explicit ChainKernel(const Plan& plan) : Plan(plan) {
    for (const Algorithm& algorithm : algorithms) kernels_.push_back(algorithm.make());
    for (const Chain::Link& link : chain.links) {
      const Job job(link.op, 1);
      Steps& steps = steps_.emplace_back(job.source.height, job.target.height, line_bytes(link.op));
      const auto note = [&](const LoopProgram& program, int64_t width, auto& line_bytes) {
        line_bytes.resize(link.inputs.size());
        for (const Access& load : program.loads) {
          if (load.operand != Contraction::kInner)
            line_bytes[load.operand] = width * load.strides[0] * size_of(load.dtype);
        }
      };
      note(job.source_prologue(), job.source.width, steps.by_source_line);
      note(*link.op.epilogue, job.target.width, steps.by_target_line);
    }
  }

  void run(const KernelArgs& args) override {
    parallel_for(threads, split.tasks(), [&](int64_t task, int thread) {
      for (size_t link = 0; link < chain.links.size(); ++link)
        run_link(args, task, link, args.workspace + thread * scratch.bytes());
    });
  }

 private:
  // How a link's addresses move, in bytes, from one line to the next.
  struct Steps {
    int64_t source_height;
    int64_t target_height;
    int64_t of_output;
    // For each input.
    std::vector<int64_t> by_source_line;
    std::vector<int64_t> by_target_line;
  };

  void run_link(const KernelArgs& args, int64_t task, size_t link, std::byte* memory) const {
    const int64_t image = task / std::ssize(split.bands);
    const int64_t band = task % std::ssize(split.bands);
    const Steps& steps = steps_[link];
    const int64_t source_line = image * steps.source_height + split.bands[band][link].source.begin;
    const int64_t target_line = image * steps.target_height + split.bands[band][link].target.begin;

    const std::vector<int>& numbers = chain.links[link].inputs;
    std::array<const void*, 2 * LoopProgram::kMaxAccesses + 2> inputs;
    for (size_t i = 0; i < numbers.size(); ++i) {
      inputs.at(i) = numbers[i] == Chain::kPrevious
                         ? handed[link - 1].in(memory)
                         : static_cast<const std::byte*>(args.inputs[numbers[i]]) +
                               source_line * steps.by_source_line[i] +
                               target_line * steps.by_target_line[i];
    }
    void* const output = link < handed.size() ? handed[link].in(memory)
                                              : static_cast<std::byte*>(args.outputs[0]) +
                                                    target_line * steps.of_output;
    kernels_[algorithm_of_slice[band * chain.links.size() + link]]->run(
        {{inputs.data(), numbers.size()}, {&output, 1}, workspace.in(memory), args.stream});
  }

  // These keep all that changes in their workspace, so several threads can run one.
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::vector<Steps> steps_;
};

}  // namespace

bool suits_bands(const Chain& chain, int threads) {
  return ChainSplit(chain, threads).is_efficient();
}

Candidate chain_candidate(const Chain& chain, int threads, const TileCompiler& compile) {
  const Plan plan(chain, threads, compile);
  std::vector<std::string_view> names;
  names.reserve(chain.links.size());
  for (const Chain::Link& link : chain.links) names.push_back(link.op.algorithm);
  return {.name = fmt::to_string(fmt::join(names, "+")),
          .workspace_bytes = threads * plan.scratch.bytes(),
          .make = [plan] { return std::make_unique<ChainKernel>(plan); }};
}

}  // namespace tandem::conv
