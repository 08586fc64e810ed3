// A task packs one head's keys and values, and takes its queries a block at a time. Each block has
// its whole rows of scores in cache.
#include "ops/defs/attention.h"

#include "ops/cpu/conv/converted_copy.h"
#include "ops/cpu/conv/job.h"
#include "ops/cpu/conv/lookahead.h"
#include "ops/cpu/kernels.h"
#include "ops/cpu/simd/halves.h"
#include "ops/cpu/simd/softmax.h"
#include "ops/defs/draw.h"
#include "runtime/threads.h"

namespace tandem {
namespace {

using conv::Range;
using conv::Space;

constexpr int64_t kQueriesInBlock = 48;
constexpr int64_t kDepthInSegment = 64;
// What the pairing of bf16 takes at once.
constexpr int64_t kPaddedTo = 2 * simd::kLanes;

// Floats in scratch memory.
struct Scratch {
  float* row(int64_t number) const { return data + number * step; }
  simd::Move to(const Scratch& other) const {
    return {data, step, other.data, other.step, rows, columns};
  }
  // So that no product meets what an earlier one has left.
  void clear_from(int64_t number, int64_t column) const {
    std::fill(row(number) + column, row(number) + round_up(columns, kPaddedTo), 0.0F);
  }

  float* data;
  int64_t rows;
  int64_t columns;
  int64_t step;
};

// An odd number of cache lines keeps the rows out of one another's sets.
int64_t step_for(int64_t columns) {
  const int64_t padded = round_up(columns, kPaddedTo);
  return padded <= kDepthInSegment ? padded : padded + simd::kLanes;
}

TANDEM_VECTORISED void drop(float* values, int64_t count, uint32_t key, float rate) {
  const float factor = 1 / (1 - rate);
  for (int64_t i = 0; i < count; ++i)
    values[i] = Draw::noise(key, i) >= rate ? values[i] * factor : 0;
}

struct AttentionPlan {
  explicit AttentionPlan(const Problem& problem)
      : op(problem.op.get<Attention>()),
        dtype(problem.inputs[0].dtype()),
        threads(problem.threads),
        is_paired(dtype == DType::kBF16 && simd::multiplies_pairs()),
        shape(op.operands[Attention::kQueries].shape),
        key_heads(op.operands[Attention::kKeys].shape[1]),
        keys(op.operands[Attention::kKeys].shape[2]),
        blocks(ceil_div(shape[2], kQueriesInBlock)),
        // The gradient of a head's keys is one task's sum, and each part packs them again.
        parts(op.is_gradient() || shape[0] * key_heads % threads == 0
                  ? 1
                  : std::min(blocks, ceil_div(4 * threads, shape[0] * key_heads))) {
    const int64_t widest = step_for(std::max(shape[3], op.result().shape[3]));
    const size_t more = op.is_gradient() ? 1 : 0;
    for (size_t i = 0; i < 2 + 2 * more; ++i) by_key.push_back(scratch.add<float>(keys * widest));
    for (size_t i = 0; i < 1 + more; ++i)
      turned.push_back(scratch.add<float>(widest * step_for(keys)));
    for (size_t i = 0; i < 1 + 2 * more; ++i)
      scores.push_back(scratch.add<float>(kQueriesInBlock * step_for(keys)));
    for (size_t i = 0; i < 2 + 2 * more; ++i)
      by_query.push_back(scratch.add<float>(kQueriesInBlock * widest));
    segments = scratch.add<simd::Segment>(ceil_div(std::max(keys, widest), kDepthInSegment));
  }

  Attention op;
  DType dtype;
  int threads;
  bool is_paired;
  // Of the queries.
  Shape shape;
  int64_t key_heads;
  int64_t keys;
  int64_t blocks;
  int64_t parts;

  Space scratch;
  // Room for matrices with a row for each key, a column for each key, both, or a row for each
  // query.
  std::vector<Space::Piece<float>> by_key, turned, scores, by_query;
  Space::Piece<simd::Segment> segments;
};

class AttentionTask {
 public:
  AttentionTask(const AttentionPlan& plan, const KernelArgs& args, int64_t task, int thread)
      : p_(plan),
        args_(args),
        memory_(args.workspace + thread * plan.scratch.bytes()),
        sample_(task / plan.parts / plan.key_heads),
        key_head_(task / plan.parts % plan.key_heads),
        blocks_(Range{0, plan.blocks}.share(task % plan.parts, plan.parts)) {
    expect_operands();
  }

  void forward() const {
    const Scratch turned_keys =
        turn(load(Attention::kKeys, key_head_, {0, p_.keys}, p_.by_key[0]), p_.turned[0]);
    const Scratch values = loaded_as_right(
        load(Attention::kValues, key_head_, {0, p_.keys}, p_.by_key[0]), p_.by_key[1]);
    for_each_block([&](int64_t head, Range queries) {
      const Scratch weights = weights_of(load(Attention::kQueries, head, queries, p_.by_query[0]),
                                         turned_keys, head, queries);
      drop_out(weights, head, queries);
      const Scratch result = matrix(p_.by_query[1], queries.size(), values.columns);
      multiply(as_left(weights), values, result, weights.columns);
      store(result, 0, p_.op.result(), head, queries.begin);
    });
  }

  void backward() const {
    const Range all{0, p_.keys};
    const Scratch turned_values =
        turn(load(Attention::kValues, key_head_, all, p_.by_key[0]), p_.turned[1]);
    const Scratch loaded_keys = load(Attention::kKeys, key_head_, all, p_.by_key[0]);
    const Scratch keys = loaded_as_right(loaded_keys, p_.by_key[1]);
    const Scratch turned_keys = turn(loaded_keys, p_.turned[0]);
    const Scratch of_keys = matrix(p_.by_key[2], p_.keys, keys.columns);
    const Scratch of_values = matrix(p_.by_key[3], p_.keys, turned_values.rows);
    for (const Scratch& sum : {of_keys, of_values})
      std::fill_n(sum.data, sum.rows * sum.step, 0.0F);

    for_each_block([&](int64_t head, Range queries) {
      const auto room = [&](Space::Piece<float> piece, const Scratch& like) {
        return matrix(piece, like.rows, like.columns, like.step);
      };
      const Scratch q = load(Attention::kQueries, head, queries, p_.by_query[0]);
      const Scratch dy = load(Attention::kGradient, head, queries, p_.by_query[1]);
      const Scratch right_q = loaded_as_right(q, p_.by_query[2]);
      const Scratch right_dy = loaded_as_right(dy, p_.by_query[3]);
      const Scratch weights = weights_of(q, turned_keys, head, queries);
      const Scratch slopes = room(p_.scores[1], weights);
      multiply(dy, turned_values, slopes, dy.columns);
      drop_out(slopes, head, queries);
      for (int64_t i = 0; i < slopes.rows; ++i) {
        const int64_t seen = seen_by(queries.begin + i);
        simd::softmax_gradient(slopes.row(i), weights.row(i), seen, p_.op.options.scale);
        slopes.clear_from(i, seen);
      }
      drop_out(weights, head, queries);
      add_over_queries(as_right(weights, weights), right_dy, of_values);
      add_over_queries(as_right(slopes, room(p_.scores[2], slopes)), right_q, of_keys);
      multiply(as_left(slopes), keys, q, slopes.columns);
      store(q, 0, Heads::by_token(p_.shape), head, queries.begin);
    });
    store(of_keys, 1, Heads::by_token(p_.op.operands[Attention::kKeys].shape), key_head_, 0);
    store(of_values, 2, Heads::by_token(p_.op.operands[Attention::kValues].shape), key_head_, 0);
  }

 private:
  // A head's rows lie far apart, which the hardware does not foresee. These are this task's
  // results, and the operands of the next head, which the same thread will probably take.
  void expect_operands() {
    const int64_t sharing = p_.shape[1] / p_.key_heads;
    const bool is_gradient = p_.op.is_gradient();
    lookahead_.restart(sharing * blocks_.size() * (is_gradient ? 5 : 2));
    const auto expect = [&](const void* data, const Heads& heads, int64_t sample,
                            int64_t key_head) {
      const int64_t size = size_of(p_.dtype);
      const int64_t first = heads.offset(sample, key_head * heads.shape[1] / p_.key_heads, 0);
      lookahead_.expect({static_cast<const std::byte*>(data) + first * size, heads.shape[3] * size,
                         heads.shape[2], heads.place.strides[2] * size});
    };
    if (p_.parts > 1) return;
    for (size_t i = 0; i < args_.outputs.size(); ++i) {
      expect(args_.outputs[i],
             is_gradient ? Heads::by_token(p_.op.operands[i].shape) : p_.op.result(), sample_,
             key_head_);
    }
    const int64_t next = sample_ * p_.key_heads + key_head_ + 1;
    for (size_t i = 0; next < p_.shape[0] * p_.key_heads && i < p_.op.operands.size(); ++i)
      expect(args_.inputs[i], p_.op.operands[i], next / p_.key_heads, next % p_.key_heads);
  }

  void for_each_block(const auto& visit) const {
    const int64_t sharing = p_.shape[1] / p_.key_heads;
    for (int64_t head = key_head_ * sharing; head < (key_head_ + 1) * sharing; ++head) {
      for (int64_t block = blocks_.begin; block < blocks_.end; ++block)
        visit(head, Range{0, p_.shape[2]}.share(block, p_.blocks));
    }
  }

  int64_t seen_by(int64_t query) const {
    return p_.op.options.is_causal ? std::min(query + 1, p_.keys) : p_.keys;
  }
  int64_t floats_for(int64_t depth) const { return p_.is_paired ? ceil_div(depth, 2) : depth; }

  Scratch matrix(Space::Piece<float> piece, int64_t rows, int64_t columns,
                 std::optional<int64_t> step = {}) const {
    return {piece.in(memory_), rows, columns, step.value_or(step_for(columns))};
  }

  // In the form of a left factor.
  Scratch load(Attention::Operand operand, int64_t head, Range tokens,
               Space::Piece<float> piece) const {
    const Heads& heads = p_.op.operands[operand];
    const Scratch to = matrix(piece, tokens.size(), heads.shape[3]);
    const auto* data = static_cast<const std::byte*>(args_.inputs[operand]);
    if (to.columns % kPaddedTo != 0) std::fill_n(to.data, to.rows * to.step, 0.0F);
    using Side = conv::ConvertedCopy::Side;
    const Side scratch =
        p_.is_paired ? Side{DType::kBF16, 2 * to.step} : Side{DType::kF32, to.step};
    conv::ConvertedCopy{{p_.dtype, heads.place.strides[2]}, scratch}(
        data + heads.offset(sample_, head, tokens.begin) * size_of(p_.dtype), to.data, to.rows,
        to.columns);
    return to;
  }

  void store(const Scratch& from, int output, const Heads& heads, int64_t head,
             int64_t token) const {
    auto* data = static_cast<std::byte*>(args_.outputs[output]);
    conv::ConvertedCopy{{DType::kF32, from.step}, {p_.dtype, heads.place.strides[2]}}(
        from.data, data + heads.offset(sample_, head, token) * size_of(p_.dtype), from.rows,
        from.columns);
  }

  // These four put a matrix in the form of a factor, and its sizes still count single values.
  Scratch as_left(const Scratch& m) const {
    if (p_.is_paired) simd::pair_columns(m.to(m));
    return m;
  }
  Scratch as_right(const Scratch& m, const Scratch& room) const {
    if (!p_.is_paired) return m;
    simd::pair_rows(m.to(room));
    return room;
  }
  Scratch loaded_as_right(const Scratch& m, Space::Piece<float> piece) const {
    if (!p_.is_paired) return m;
    const Scratch to = matrix(piece, m.rows, m.columns);
    simd::interleave({reinterpret_cast<const BFloat16*>(m.data), 4 * m.step, to.data, to.step,
                      ceil_div(m.rows, 2), round_up(m.columns, simd::kLanes)},
                     2 * m.step, m.rows / 2);
    return to;
  }
  Scratch turn(const Scratch& m, Space::Piece<float> piece) const {
    const Scratch to = matrix(piece, m.columns, m.rows);
    simd::Move move = m.to(to);
    move.columns = floats_for(m.columns);
    simd::transpose(move);
    for (int64_t i = 0; i < move.columns; ++i) to.clear_from(i, to.columns);
    return to;
  }

  void multiply(const Scratch& a, const Scratch& b, const Scratch& c, int64_t depth) const {
    simd::Segment* segments = p_.segments.in(memory_);
    size_t count = 0;
    for (int64_t at = 0; at < floats_for(depth); at += kDepthInSegment) {
      segments[count++] = {static_cast<int32_t>(at), static_cast<int32_t>(at * b.step),
                           static_cast<int32_t>(std::min(kDepthInSegment, floats_for(depth) - at))};
    }
    lookahead_.multiply({.rows = c.rows,
                         .columns = c.columns,
                         .segments = {segments, count},
                         .a = a.data,
                         .a_step = a.step,
                         .b = b.data,
                         .b_step = b.step,
                         .c = c.data,
                         .c_step = c.step,
                         .is_paired = p_.is_paired});
  }

  // sum += a^T b.
  void add_over_queries(const Scratch& a, const Scratch& b, const Scratch& sum) const {
    const simd::Segment all{0, 0, static_cast<int32_t>(floats_for(a.rows))};
    lookahead_.multiply({.rows = a.columns,
                         .columns = b.columns,
                         .segments = {&all, 1},
                         .a = a.data,
                         .a_step = a.step,
                         .is_transposed = true,
                         .b = b.data,
                         .b_step = b.step,
                         .c = sum.data,
                         .c_step = sum.step,
                         .accumulates = true,
                         .is_paired = p_.is_paired});
  }

  // It has a column for each key that any of the queries sees.
  Scratch weights_of(const Scratch& q, const Scratch& turned_keys, int64_t head,
                     Range queries) const {
    const Scratch scores = matrix(p_.scores[0], q.rows, seen_by(queries.end - 1), turned_keys.step);
    multiply(q, turned_keys, scores, q.columns);
    const Attention& op = p_.op;
    for (int64_t i = 0; i < scores.rows; ++i) {
      const int64_t query = queries.begin + i;
      const float* mask = op.mask ? static_cast<const float*>(args_.inputs[op.operands.size()]) +
                                        op.mask->offset(sample_, head, query)
                                  : nullptr;
      simd::softmax(scores.row(i), seen_by(query), op.options.scale, mask,
                    op.options.zeroes_blind_queries);
      scores.clear_from(i, seen_by(query));
    }
    return scores;
  }

  void drop_out(const Scratch& scores, int64_t head, Range queries) const {
    const AttentionOptions& options = p_.op.options;
    if (options.dropout == 0) return;
    const uint32_t key = Draw::key(options.seed, *static_cast<const int64_t*>(args_.inputs.back()));
    for (int64_t i = 0; i < scores.rows; ++i) {
      const int64_t row = (sample_ * p_.shape[1] + head) * p_.shape[2] + queries.begin + i;
      drop(scores.row(i), scores.columns, key + static_cast<uint32_t>(row * p_.keys),
           options.dropout);
    }
  }

  const AttentionPlan& p_;
  const KernelArgs& args_;
  std::byte* memory_;
  int64_t sample_;
  int64_t key_head_;
  Range blocks_;
  mutable conv::Lookahead lookahead_;
};

void list_attention(const Problem& problem, const Offer& offer) {
  const AttentionPlan plan(problem);
  Candidate candidate = plain_candidate([plan](const KernelArgs& args) {
    parallel_for(plan.threads, plan.shape[0] * plan.key_heads * plan.parts,
                 [&](int64_t number, int thread) {
                   const AttentionTask task(plan, args, number, thread);
                   plan.op.is_gradient() ? task.backward() : task.forward();
                 });
  });
  candidate.workspace_bytes = plan.threads * plan.scratch.bytes();
  offer(std::move(candidate));
}

}  // namespace

void add_attention(KernelTable& table) {
  table.add({"blocks", DeviceKind::kCpu, is_one_of<Attention>, list_attention});
}

}  // namespace tandem
