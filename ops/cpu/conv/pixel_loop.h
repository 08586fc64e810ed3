#pragma once

#include "ops/cpu/conv/converted_copy.h"
#include "ops/cpu/conv/job.h"
#include "ops/cpu/conv/lookahead.h"

namespace tandem::conv {

// The input that a prologue only copies, if it has that type. A kernel may read it where it lies.
std::optional<int> plain_input(const LoopProgram& prologue, DType dtype);

// Runs a prologue or an epilogue on some pixels and one chunk of their channels. Its inner operand
// is a matrix of floats in scratch memory.
class PixelLoop {
 public:
  struct Options {
    // The floats from one row of the scratch matrix to the next.
    int64_t row_step = 0;
    // It takes every `pixel_step`th pixel.
    int64_t pixel_step = 1;
    // For a program with several inner stores: the floats from one's matrix to the next one's.
    int64_t matrix_step = 0;
    // It is added to the inner operand before that is rounded.
    std::optional<Bias> bias;
    // Leaves out the stores to the op's outputs, for a task that only repeats another's work.
    bool is_private = false;
    // For a prologue: it stores pairs of bf16, and each call counts its channels in those.
    bool is_paired = false;
    // For a prologue whose floats are paired afterwards, which rounds them.
    bool is_rounded_later = false;
  };
  PixelLoop(const LoopProgram& program, const Options& options, const TileCompiler& compile);

  // Reductions add to `totals`.
  void run(const KernelArgs& args, int64_t first_pixel, int64_t pixels, Range channels,
           float* inner, double* totals = nullptr) const;
  // Announces the images that `run` would touch.
  void expect(const KernelArgs& args, int64_t first_pixel, int64_t pixels, Range channels,
              Lookahead& lookahead) const;

  // Each task has this many totals.
  static int64_t total_count(const LoopProgram& program);
  void clear_totals(double* totals) const;
  // Merges the tasks' totals in their order, and stores the reductions' results.
  void finish_totals(const KernelArgs& args, double* totals, int64_t tasks) const;

 private:
  void run_chunk(const KernelArgs& args, int64_t first_pixel, int64_t pixels, Range channels,
                 float* inner, double* totals) const;
  bool streams(const KernelArgs& args) const;
  Range unpaired(Range channels) const {
    return options_.is_paired ? Range{2 * channels.begin, 2 * channels.end} : channels;
  }

  struct Operand {
    Access access;
    bool is_output;
    int64_t element_bits;
    // It is so large that its next reader will not find it in any cache.
    bool may_stream = false;

    int64_t bytes(int64_t elements) const { return elements * element_bits >> 3; }
    bool is_inner() const { return access.operand == Contraction::kInner; }
    std::byte* at(const KernelArgs& args, int64_t pixel, int64_t channel) const;
  };

  Options options_;
  // The loads, then the stores.
  std::vector<Operand> operands_;
  std::shared_ptr<const LoopNest> nest_;
  // A plain copy needs no generated code.
  std::optional<ConvertedCopy> copy_;
  TileFunction function_;
  // If any output `may_stream`: the same, but that those are written past the caches.
  TileFunction streaming_function_;
};

// Moves runs of pixels from or to the lines of an image. Outside it, it reads zeros and writes
// nothing.
class LineLoop {
 public:
  LineLoop(const Image& image, const LoopProgram& prologue, const PixelLoop::Options& options,
           const TileCompiler& compile)
      : image_(image), options_(options), loop_(prologue, options, compile) {}

  struct Run {
    int64_t image;
    int64_t line;
    int64_t column;
    int64_t pixels;
  };
  void read(const KernelArgs& args, const Run& run, Range channels, float* to) const;
  void write(const KernelArgs& args, const Run& run, Range channels, float* from,
             double* totals) const;
  void expect(const KernelArgs& args, const Run& run, Range channels, Lookahead& lookahead) const;
  // All of the lines from that of one run to that of another.
  void expect_lines(const KernelArgs& args, const Run& first, const Run& last, Range channels,
                    Lookahead& lookahead) const;
  const PixelLoop& loop() const { return loop_; }

 private:
  // The run's pixels that are inside the image, counted from its start.
  Range inside(const Run& run) const;
  int64_t pixel_of(const Run& run, int64_t index) const;

  Image image_;
  PixelLoop::Options options_;
  PixelLoop loop_;
};

}  // namespace tandem::conv
