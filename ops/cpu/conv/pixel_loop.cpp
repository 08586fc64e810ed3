#include "ops/cpu/conv/pixel_loop.h"

#include <random>

#include "ops/cpu/codes/unpacking.h"
#include "runtime/observer.h"
#include "runtime/stopwatch.h"

namespace tandem::conv {
namespace {

bool is_inner(const Access& access) { return access.operand == Contraction::kInner; }

// Makes the inner operand f32, and rounds where memory of its own type would have.
LoopProgram on_scratch(LoopProgram program, const PixelLoop::Options& options) {
  const Access scratch = options.is_paired
                             ? Access{Contraction::kInner, DType::kBF16, {2 * options.row_step, 1}}
                             : Access{Contraction::kInner, DType::kF32, {options.row_step, 1}};
  ScalarBuilder builder;
  Scalars values;
  for (Instruction instruction : program.body) {
    if (instruction.fn != ScalarFn::kLoad) {
      for (int i = 0; i < arity(instruction.fn); ++i) {
        instruction.args[i] = values[instruction.args[i]].id;
      }
      values.push_back(builder.add(instruction));
      continue;
    }
    const int number = instruction.args[0];
    const DType dtype = program.loads[number].dtype;
    if (!is_inner(program.loads[number])) {
      values.push_back(builder.load(number, dtype, instruction.type));
      continue;
    }
    program.loads[number] = scratch;
    Scalar value = builder.load(number, DType::kF32);
    if (const std::optional<Bias>& bias = options.bias) {
      program.loads.push_back({bias->input, bias->dtype, {0, 1}});
      value = value + builder.load(static_cast<int>(program.loads.size()) - 1, bias->dtype);
    }
    values.push_back(value.to(dtype));
  }
  if (options.is_private) {
    std::erase_if(program.stores, [](const Store& store) { return !is_inner(store.access); });
  }
  for (auto& [access, value] : program.stores) {
    const bool rounds = is_inner(access) && !options.is_rounded_later;
    value = (rounds ? values[value].to(access.dtype) : values[value]).id;
    if (is_inner(access)) access = scratch;
  }
  for (Reduction& reduction : program.reductions) reduction.value = values[reduction.value].id;
  program.body = builder.body();
  return program;
}

LoopNest nest_of(const LoopProgram& program, int64_t pixel_step) {
  LoopNest nest = matrix_nest(program);
  const auto skip = [&](NestedAccess& access) {
    if (access.operand != Contraction::kInner) access.row_strides[0] *= pixel_step;
  };
  std::ranges::for_each(nest.loads, skip);
  std::ranges::for_each(nest.stores, skip, &LoopNest::Store::access);
  return nest;
}

bool is_plain_copy(const LoopProgram& program) {
  if (program.body.size() != 1 || program.loads.size() != 1 || program.stores.size() != 1)
    return false;
  const Access& from = program.loads[0];
  const Access& to = program.stores[0].access;
  return program.reductions.empty() && !from.coding && from.dtype == to.dtype &&
         from.strides == to.strides;
}

// A store past the caches saves reading the line first. That gained nothing for bf16, and has been
// measured only on AMD's CPUs.
bool may_stream(const Access& store, const Shape& extents) {
  constexpr int64_t kLeastElements = 4 << 20;
  return !is_inner(store) && !store.is_packed && store.dtype == DType::kF32 &&
         store.strides == Shape{extents[1], 1} && extents[1] % simd::kLanes == 0 &&
         extents[0] * extents[1] >= kLeastElements && __builtin_cpu_is("amd") != 0;
}

// Only the thread that launched the kernel has the observer, and it stands for the others. The
// clock would slow so short a call, so a few of them, at random, are timed for all.
void run_observed(const TileFunction& function, const Tile& args, Observer& observer) {
  constexpr int kCallsForOneTimed = 16;
  thread_local std::minstd_rand random;
  if (random() % kCallsForOneTimed != 0) return function(args);
  const Stopwatch clock;
  const double idle = clock.seconds();
  function(args);
  observer.ran_fused_loops(kCallsForOneTimed * std::max(clock.seconds() - 2 * idle, 0.0));
}

}  // namespace

std::optional<int> plain_input(const LoopProgram& prologue, DType dtype) {
  const bool is_plain = is_plain_copy(prologue) && prologue.loads[0].dtype == dtype;
  return is_plain ? std::optional(prologue.loads[0].operand) : std::nullopt;
}

std::byte* PixelLoop::Operand::at(const KernelArgs& args, int64_t pixel, int64_t channel) const {
  void* data =
      is_output ? args.outputs[access.operand] : const_cast<void*>(args.inputs[access.operand]);
  return static_cast<std::byte*>(data) +
         bytes(pixel * access.strides[0] + channel * access.strides[1]);
}

PixelLoop::PixelLoop(const LoopProgram& program, const Options& options,
                     const TileCompiler& compile)
    : options_(options) {
  const LoopProgram adapted = on_scratch(program, options);
  for (const Access& load : adapted.loads)
    operands_.push_back({load, false, bytes_before(load, 8)});
  for (const auto& [store, value] : adapted.stores) {
    operands_.push_back({store, true, bytes_before(store, 8), may_stream(store, program.extents)});
  }
  nest_ = std::make_shared<const LoopNest>(nest_of(adapted, options.pixel_step));
  if (!is_plain_copy(program)) {
    function_ = compile_with_unpacking(nest_, Chunks::kSize, compile);
    if (std::ranges::none_of(operands_, &Operand::may_stream)) return;
    auto streaming = std::make_shared<LoopNest>(*nest_);
    for (size_t i = 0; i < streaming->stores.size(); ++i)
      streaming->stores[i].access.bypasses_cache = operands_[adapted.loads.size() + i].may_stream;
    streaming_function_ = compile_with_unpacking(streaming, Chunks::kSize, compile);
    return;
  }
  const NestedAccess& from = nest_->loads[0];
  const NestedAccess& to = nest_->stores[0].access;
  copy_ = {{from.dtype, from.row_strides[0]}, {to.dtype, to.row_strides[0]}};
}

void PixelLoop::run(const KernelArgs& args, int64_t first_pixel, int64_t pixels, Range channels,
                    float* inner, double* totals) const {
  channels = unpaired(channels);
  // Only a chunk of pairs has more channels than one call takes.
  for (int64_t first = channels.begin; first < channels.end; first += Chunks::kSize) {
    run_chunk(args, first_pixel, pixels, {first, std::min(first + Chunks::kSize, channels.end)},
              inner + (first - channels.begin) / 2, totals);
  }
}

// A caller's memory may start anywhere, and an output that replaces an input is in cache already.
bool PixelLoop::streams(const KernelArgs& args) const {
  return streaming_function_ && std::ranges::all_of(operands_, [&](const Operand& operand) {
           if (!operand.may_stream) return true;
           const void* data = args.outputs[operand.access.operand];
           return reinterpret_cast<uintptr_t>(data) % (simd::kLanes * sizeof(float)) == 0 &&
                  std::ranges::count(args.inputs, data) == 0;
         });
}

void PixelLoop::run_chunk(const KernelArgs& args, int64_t first_pixel, int64_t pixels,
                          Range channels, float* inner, double* totals) const {
  std::array<void*, LoopProgram::kMaxAccesses> pointers;
  std::array<int64_t, LoopProgram::kMaxAccesses> first_elements;
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Operand& operand = operands_[i];
    pointers.at(i) = operand.is_inner()
                         ? static_cast<void*>(std::exchange(
                               inner, inner + (operand.is_output ? options_.matrix_step : 0)))
                         : operand.at(args, first_pixel, channels.begin);
    first_elements[i] = first_pixel * nest_->columns + channels.begin;
  }
  if (function_) {
    const Tile tile{pointers.data(),
                    totals != nullptr ? totals + channels.begin : nullptr,
                    nest_->columns,
                    0,
                    pixels,
                    channels.size(),
                    first_elements.data()};
    Observer* observer = current_observer();
    const TileFunction& function = streams(args) ? streaming_function_ : function_;
    observer != nullptr ? run_observed(function, tile, *observer) : function(tile);
  } else {
    const ConvertedCopy::Row bias = options_.bias
                                        ? ConvertedCopy::Row{pointers[1], options_.bias->dtype}
                                        : ConvertedCopy::Row{};
    (*copy_)(pointers[0], pointers[operands_.size() - 1], pixels, channels.size(), bias);
  }
}

void PixelLoop::expect(const KernelArgs& args, int64_t first_pixel, int64_t pixels, Range channels,
                       Lookahead& lookahead) const {
  channels = unpaired(channels);
  for (auto operand = operands_.begin(); operand != operands_.end(); ++operand) {
    const Shape& strides = operand->access.strides;
    if (operand->is_inner() || operand->access.coding || strides[0] == 0 || strides[1] == 0 ||
        (operand->may_stream && streams(args)))
      continue;
    const std::byte* data = operand->at(args, first_pixel, channels.begin);
    const auto is_same = [&](const Operand& other) {
      return !other.is_inner() && other.at(args, first_pixel, channels.begin) == data;
    };
    if (operand->is_output && std::any_of(operands_.begin(), operand, is_same)) continue;
    lookahead.expect({data, operand->bytes(channels.size()), pixels,
                      operand->bytes(strides[0] * options_.pixel_step)});
  }
}

int64_t PixelLoop::total_count(const LoopProgram& program) {
  return std::ssize(LoopNest(on_scratch(program, {.row_step = 1})).accumulators) *
         program.extents[1];
}

void PixelLoop::clear_totals(double* totals) const {
  for (const Accumulator& accumulator : nest_->accumulators) {
    totals = std::fill_n(totals, nest_->columns, accumulator.identity());
  }
}

void PixelLoop::finish_totals(const KernelArgs& args, double* totals, int64_t tasks) const {
  const int64_t channels = nest_->columns;
  for (int64_t task = 1; task < tasks; ++task) {
    merge_totals(*nest_, channels, totals,
                 totals + task * channels * std::ssize(nest_->accumulators));
  }
  for (const LoopNest::Result& result : nest_->results) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      write_reduced(result, totals[result.accumulator * channels + channel],
                    totals[result.squares * channels + channel], nest_->reduced_count(),
                    args.outputs[result.access.operand], channel);
    }
  }
}

Range LineLoop::inside(const Run& run) const {
  if (run.line < 0 || run.line >= image_.height) return {};
  const auto before = [&](int64_t column) {
    const int64_t distance = std::max<int64_t>(column - run.column, 0);
    const int64_t step = options_.pixel_step;
    return std::min(step == 1 ? distance : ceil_div(distance, step), run.pixels);
  };
  return {before(0), before(image_.width)};
}

int64_t LineLoop::pixel_of(const Run& run, int64_t index) const {
  return (run.image * image_.height + run.line) * image_.width + run.column +
         index * options_.pixel_step;
}

void LineLoop::read(const KernelArgs& args, const Run& run, Range channels, float* to) const {
  const Range real = inside(run);
  const int64_t step = options_.row_step;
  std::fill(to, to + real.begin * step, 0.0F);
  if (real.size() > 0) {
    loop_.run(args, pixel_of(run, real.begin), real.size(), channels, to + real.begin * step);
  }
  std::fill(to + real.end * step, to + run.pixels * step, 0.0F);
}

void LineLoop::write(const KernelArgs& args, const Run& run, Range channels, float* from,
                     double* totals) const {
  const Range real = inside(run);
  if (real.size() == 0) return;
  loop_.run(args, pixel_of(run, real.begin), real.size(), channels,
            from + real.begin * options_.row_step, totals);
}

void LineLoop::expect(const KernelArgs& args, const Run& run, Range channels,
                      Lookahead& lookahead) const {
  const Range real = inside(run);
  if (real.size() == 0) return;
  loop_.expect(args, pixel_of(run, real.begin), real.size(), channels, lookahead);
}

void LineLoop::expect_lines(const KernelArgs& args, const Run& first, const Run& last,
                            Range channels, Lookahead& lookahead) const {
  const auto start = [&](int64_t image, int64_t line) {
    return pixel_of({image, std::clamp<int64_t>(line, 0, image_.height), 0}, 0);
  };
  const Range pixels{start(first.image, first.line), start(last.image, last.line + 1)};
  if (pixels.size() > 0) loop_.expect(args, pixels.begin, pixels.size(), channels, lookahead);
}

}  // namespace tandem::conv
