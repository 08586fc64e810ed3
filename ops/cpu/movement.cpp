// The ops that move elements and do no arithmetic on them, and dropout's mask.
#include <algorithm>
#include <cstring>

#include "ops/cpu/kernels.h"
#include "ops/defs/draw.h"
#include "ops/defs/gather.h"
#include "ops/defs/rearrange.h"
#include "ops/loops/nest.h"
#include "runtime/threads.h"

namespace tandem {
namespace {

// Less than this does not repay waking a thread.
constexpr int64_t kTaskElements = 16 << 10;
// The lines that a transposition reads and writes stay in the first-level cache.
constexpr int64_t kTransposedSide = 32;

// Calls `visit(begin, end)` for shares of `count` items, each of `size` elements.
void in_shares(int threads, int64_t count, int64_t size, auto&& visit) {
  const int64_t tasks =
      std::clamp<int64_t>(count * size / kTaskElements, 1, std::min<int64_t>(count, 4 * threads));
  parallel_for(threads, tasks,
               [&](int64_t task, int) { visit(task * count / tasks, (task + 1) * count / tasks); });
}

// Calls `visit` with an integer as wide as the element.
void with_word(DType dtype, auto&& visit) {
  if (size_of(dtype) == 8) return visit(uint64_t{});
  if (size_of(dtype) == 4) return visit(uint32_t{});
  if (size_of(dtype) == 2) return visit(uint16_t{});
  visit(uint8_t{});
}

// A box as a stack of matrices, which are cut into tiles.
class TiledBox {
 public:
  explicit TiledBox(const Box& box) : from_(box.from), to_(box.to), stack_{box.extents} {
    columns_ = take_axis(stack_.extents.size() - 1);
    const auto nearest = std::ranges::min_element(from_.strides, {},
                                                  [](int64_t stride) { return std::abs(stride); });
    const bool transposes =
        nearest != from_.strides.end() && std::abs(*nearest) < std::abs(columns_.from);
    if (!stack_.extents.empty()) {
      rows_ = take_axis(transposes ? nearest - from_.strides.begin() : stack_.extents.size() - 1);
    }
    tile_columns_ = std::min(columns_.size, transposes ? kTransposedSide : kTaskElements);
    tile_rows_ = std::min(rows_.size, kTaskElements / tile_columns_);
  }

  int64_t tiles() const { return stack_.size() * row_tiles() * column_tiles(); }
  int64_t tile_elements() const { return tile_rows_ * tile_columns_; }

  template <class Word>
  void copy_tile(int64_t tile, const Word* from, Word* to) const {
    const int64_t column = tile % column_tiles() * tile_columns_;
    const int64_t row = tile / column_tiles() % row_tiles() * tile_rows_;
    const int64_t matrix = tile / column_tiles() / row_tiles();
    from += from_.offset + stack_.offset(from_.strides, matrix) + row * rows_.from +
            column * columns_.from;
    to += to_.offset + stack_.offset(to_.strides, matrix) + row * rows_.to + column * columns_.to;
    const int64_t count = std::min(tile_columns_, columns_.size - column);
    const Axis across = columns_;
    for (int64_t i = 0; i < std::min(tile_rows_, rows_.size - row); ++i) {
      const Word* source = from + i * rows_.from;
      Word* target = to + i * rows_.to;
      if (across.from == 1 && across.to == 1) {
        std::memcpy(target, source, count * sizeof(Word));
      } else {
        for (int64_t j = 0; j < count; ++j) target[j * across.to] = source[j * across.from];
      }
    }
  }

 private:
  struct Axis {
    int64_t size = 1;
    int64_t from = 0;
    int64_t to = 0;
  };

  Axis take_axis(size_t axis) {
    const Axis taken{stack_.extents[axis], from_.strides[axis], to_.strides[axis]};
    for (Shape* list : {&stack_.extents, &from_.strides, &to_.strides})
      list->erase(list->begin() + axis);
    return taken;
  }
  int64_t row_tiles() const { return ceil_div(rows_.size, tile_rows_); }
  int64_t column_tiles() const { return ceil_div(columns_.size, tile_columns_); }

  Box::Side from_;
  Box::Side to_;
  AxisSet stack_;
  Axis rows_;
  Axis columns_;
  int64_t tile_rows_;
  int64_t tile_columns_;
};

template <class Word>
void fill(int threads, Word* data, int64_t count, Word value) {
  in_shares(threads, count, 1,
            [=](int64_t begin, int64_t end) { std::fill(data + begin, data + end, value); });
}

void list_rearrange(const Problem& problem, const Offer& offer) {
  const auto& op = problem.op.get<Rearrange>();
  const uint64_t fill_bits = op.fill.to(op.to.dtype()).bits();
  with_word(op.to.dtype(), [&]<class Word>(Word) {
    offer(plain_candidate([boxes = std::vector<TiledBox>(op.boxes.begin(), op.boxes.end()),
                           fill_bits, filled = op.needs_fill() ? op.to.elements() : 0,
                           threads = problem.threads](const KernelArgs& args) {
      auto* to = static_cast<Word*>(args.outputs[0]);
      if (filled > 0) fill(threads, to, filled, static_cast<Word>(fill_bits));
      for (size_t i = 0; i < boxes.size(); ++i) {
        const auto* from = static_cast<const Word*>(args.inputs[i]);
        in_shares(threads, boxes[i].tiles(), boxes[i].tile_elements(),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t tile = begin; tile < end; ++tile)
                      boxes[i].copy_tile(tile, from, to);
                  });
      }
    }));
  });
}

void list_gather(const Problem& problem, const Offer& offer) {
  const GatherGeometry g(problem.inputs[0], problem.op.get<Gather>().axis, problem.inputs[1]);
  with_word(problem.inputs[0].dtype(), [&]<class Word>(Word) {
    offer(plain_candidate([g, threads = problem.threads](const KernelArgs& args) {
      const auto* table = static_cast<const Word*>(args.inputs[0]);
      const auto* indices = static_cast<const int64_t*>(args.inputs[1]);
      in_shares(threads, g.outer * g.picks, g.inner, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          Word* to = static_cast<Word*>(args.outputs[0]) + row * g.inner;
          if (const int64_t entry = g.entry(indices[row % g.picks]); entry >= 0) {
            std::copy_n(table + (row / g.picks * g.entries + entry) * g.inner, g.inner, to);
          } else {
            std::fill_n(to, g.inner, ~Word{});
          }
        }
      });
    }));
  });
}

// No two tasks write to one element.
template <class T>
void list_scatter_of(const Problem& problem, const Offer& offer, auto combined) {
  static constexpr int64_t kColumns = 256;
  const auto& op = problem.op.get<Scatter>();
  const GatherGeometry g(op.table, op.axis, problem.inputs[1]);
  offer(plain_candidate(
      [g, combined, start = op.start().as<T>(), threads = problem.threads](const KernelArgs& args) {
        const auto* values = static_cast<const T*>(args.inputs[0]);
        const auto* indices = static_cast<const int64_t*>(args.inputs[1]);
        auto* table = static_cast<T*>(args.outputs[0]);
        fill(threads, table, g.outer * g.entries * g.inner, start);
        const int64_t strips = ceil_div(g.inner, kColumns);
        in_shares(
            threads, g.outer * strips, g.picks * g.inner / strips, [&](int64_t begin, int64_t end) {
              for (int64_t strip = begin; strip < end; ++strip) {
                const int64_t first = strip % strips * kColumns;
                const int64_t count = std::min(kColumns, g.inner - first);
                for (int64_t pick = 0; pick < g.picks; ++pick) {
                  const int64_t entry = g.entry(indices[pick]);
                  if (entry < 0) continue;
                  const T* from = values + (strip / strips * g.picks + pick) * g.inner + first;
                  T* to = table + (strip / strips * g.entries + entry) * g.inner + first;
                  for (int64_t i = 0; i < count; ++i) to[i] = combined(to[i], from[i]);
                }
              }
            });
      }));
}

void list_scatter(const Problem& problem, const Offer& offer) {
  const auto list_in = [&]<class T>(T) {
    problem.op.get<Scatter>().with_combination<T>(
        [&](auto combined) { list_scatter_of<T>(problem, offer, combined); });
  };
  const DType dtype = problem.outputs[0].dtype();
  dtype == DType::kF32   ? list_in(float{})
  : dtype == DType::kF64 ? list_in(double{})
                         : list_in(int64_t{});
}

TANDEM_VECTORISED void fill_with_draws(const Draw& op, int64_t draw, void* out, int64_t begin,
                                       int64_t end) {
  const uint32_t key = op.key(draw);
  if (const std::optional<float> rate = op.rate) {
    auto* __restrict mask = static_cast<uint8_t*>(out);
    for (int64_t i = begin; i < end; ++i) mask[i] = Draw::noise(key, i) >= *rate ? 1 : 0;
  } else {
    auto* __restrict noise = static_cast<float*>(out);
    for (int64_t i = begin; i < end; ++i) noise[i] = Draw::noise(key, i);
  }
}

void list_draw(const Problem& problem, const Offer& offer) {
  offer(plain_candidate(
      [op = problem.op.get<Draw>(), threads = problem.threads](const KernelArgs& args) {
        in_shares(threads, op.type.elements(), 1, [&](int64_t begin, int64_t end) {
          fill_with_draws(op, *static_cast<const int64_t*>(args.inputs[0]), args.outputs[0], begin,
                          end);
        });
      }));
}

}  // namespace

void add_movement(KernelTable& table) {
  table.add({"move", DeviceKind::kCpu, is_one_of<Rearrange>, list_rearrange});
  table.add({"move", DeviceKind::kCpu, is_one_of<Gather>, list_gather});
  table.add({"move", DeviceKind::kCpu, is_one_of<Scatter>, list_scatter});
  table.add({"mask", DeviceKind::kCpu, is_one_of<Draw>, list_draw});
}

}  // namespace tandem
