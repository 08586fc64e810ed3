// Attention and rotary embeddings. Heads are [batch, heads, tokens, size], or side by side in the
// last of three axes.
#include "ops/defs/attention.h"

#include <cmath>

#include "integration/importers/operators/table.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "ops/defs/matmul.h"
#include "ops/defs/rearrange.h"

namespace tandem::imported {
namespace {

enum AttentionInput : uint8_t {
  kQueries,
  kKeys,
  kValues,
  kMask,
  kPastKeys,
  kPastValues,
  kKeyCounts
};

Tensor heads_of(const Call& call, size_t input, std::string_view count) {
  Tensor x = call.operand(input);
  if (x.type().rank() == 4) return x;
  require_count("an operand's shape", x.shape().size(), 3);
  const int64_t heads = call.integer(count);
  if (heads < 1) fail("{} is {}, but must be at least 1", count, heads);
  return transpose(reshape(x, {x.dim(0), x.dim(1), heads, -1}), {0, 2, 1, 3});
}

// In the form of the first input.
Value from_heads(const Call& call, const Tensor& heads) {
  const bool is_joined = call.input(0).rank() == 3;
  return call.result(is_joined
                         ? reshape(transpose(heads, {0, 2, 1, 3}), {heads.dim(0), heads.dim(2), -1})
                         : heads)[0];
}

Tensor with_past(const Call& call, size_t input, size_t past) {
  Tensor fresh = heads_of(call, input, "kv_num_heads");
  if (!call.has_input(past) || call.input(past).is_empty()) return fresh;
  const Tensor earlier = call.operand(past);
  return concat(Tensors{earlier, cast(fresh, earlier.dtype())}, 2);
}

// `past` keys come before those of the queries' own tokens.
Tensor masked(const Call& call, Tensor scores, int64_t past) {
  const Shape shape = scores.shape();
  const Tensor never = scalar(-INFINITY, scores);
  if (call.has_input(kMask)) {
    const Tensor given = call.operand(kMask);
    const bool is_truth = given.dtype() == DType::kBool;
    std::vector<AxisRun> runs = whole_runs(given.shape());
    if (!runs.empty() && runs.back().size > 1)
      runs.back().size = std::max(runs.back().size, shape[3]);
    const Tensor mask = window(given, runs, is_truth ? 0 : -INFINITY);
    scores = is_truth ? where(mask, scores, never) : scores + cast(mask, scores.dtype());
    if (scores.shape() != shape)
      fail("the mask {} does not broadcast to {}", given.type(), format_shape(shape));
  }
  const auto keys = [&] { return counter(call, 2, 1, shape[3]); };
  if (call.flag("is_causal")) {
    const Tensor queries = counter(call, 2, 0, shape[2]);
    scores = where(greater(keys(), queries + scalar_like(past, queries)), never, scores);
  }
  if (!call.has_input(kKeyCounts)) return scores;
  return where(greater(reshape(call.operand(kKeyCounts), {shape[0], 1, 1, 1}), keys()), scores,
               never);
}

// As in PyTorch, a query that may see no key gives zeros.
Tensor weights_of_keys(const Call& call, const Tensor& scores) {
  if (!call.has_input(kMask) && !call.has_input(kKeyCounts)) return softmax(scores, 3);
  const Tensor zero = scalar(0, scores);
  const Tensor sees_none =
      equal(max(scores.detach(), {3}, KeepDims::kYes), scalar(-INFINITY, scores));
  return where(sees_none, zero, softmax(where(sees_none, zero, scores), 3));
}

Values attention(const Call& call) {
  const Tensor queries = heads_of(call, kQueries, "q_num_heads");
  const Tensor keys = with_past(call, kKeys, kPastKeys);
  const Tensor values = with_past(call, kValues, kPastValues);
  if (queries.dim(1) % keys.dim(1) != 0 || keys.dim(1) != values.dim(1))
    fail("{} heads of queries cannot share {} of keys and {} of values", queries.dim(1),
         keys.dim(1), values.dim(1));
  const float scale = call.number("scale", 1 / std::sqrt(static_cast<float>(queries.dim(3))));
  const Value& fresh = call.input(kKeys);
  const int64_t past = keys.dim(2) - fresh.shape()[fresh.rank() - 2];
  const AttentionOptions options{.scale = scale,
                                 .is_causal = call.flag("is_causal"),
                                 .dropout = call.number(kAttentionDropout, 0),
                                 .seed = call.seed()};
  const auto with_cache = [&](const Value& result) -> Values {
    return {result, {keys, fresh.type()}, {values, call.input(kValues).type()}};
  };
  if (!(options.dropout >= 0 && options.dropout < 1) ||
      (options.dropout > 0 && !call.surroundings().draw.defined()))
    fail("it cannot drop out a share of {}", options.dropout);
  if (call.surroundings().fuses_attention && !call.wants(3) && !call.has_input(kKeyCounts) &&
      call.number("softcap", 0) == 0 && (past == 0 || !options.is_causal)) {
    const Tensor mask = call.has_input(kMask) ? call.operand(kMask) : Tensor();
    if (const auto result =
            fused_attention({queries, keys, values, mask, call.surroundings().draw}, options))
      return with_cache(from_heads(call, transpose(*result, {0, 2, 1, 3})));
  }
  // The queries that share a head of keys are one tall matrix.
  const auto product = [&](const Tensor& left, const Tensor& right, bool transposes) {
    const Tensor tall = reshape(left, {left.dim(0), keys.dim(1), -1, left.dim(3)});
    return reshape(stacked_product(tall, right, {.transpose_b = transposes}),
                   {left.dim(0), left.dim(1), left.dim(2), -1});
  };
  const Tensor raw = product(queries * scale, keys, /*transposes=*/true);
  Tensors stages{cast(raw, scalar_type(raw.dtype()))};
  const float cap = call.number("softcap", 0);
  stages.push_back(cap > 0 ? tanh(stages[0] / cap) * cap : stages[0]);
  stages.push_back(masked(call, stages[1], past));
  stages.push_back(weights_of_keys(call, stages[2]));
  const int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) fail("qk_matmul_output_mode is {}, but must be from 0 to 3", shown);
  const Tensor weights =
      options.dropout > 0 ? drop_out(call, stages[3], options.dropout).first : stages[3];
  Values results = with_cache(
      from_heads(call, product(cast(weights, values.dtype()), values, /*transposes=*/false)));
  results.emplace_back(stages[shown], call.input(0).type());
  return results;
}

Values rotary_embedding(const Call& call) {
  const Tensor x = heads_of(call, 0, "num_heads");
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const int64_t turned = given != 0 ? given : x.dim(3);
  if (turned < 2 || turned % 2 != 0 || turned > x.dim(3))
    fail("it cannot rotate {} of a head's {} values", turned, x.dim(3));
  const int64_t pairs = turned / 2;
  const auto table = [&](size_t input) {
    Tensor rows = call.operand(input);
    if (call.has_input(3)) {
      call.require_indices(call.input(3), rows.dim(axis_of(0, rows.type().rank())));
      rows = gather(rows, call.operand(3), 0);
    }
    if (rows.type().rank() != 3 || rows.dim(2) != pairs)
      fail("a table gives {}, but must give [batch, tokens, {}]", rows.type(), pairs);
    return reshape(rows, {rows.dim(0), 1, rows.dim(1), pairs});
  };
  const Tensor cosines = table(1);
  const Tensor sines = table(2);
  const bool is_interleaved = call.flag("interleaved");
  const Tensor first = slice(x, 3, {0, pairs, is_interleaved ? 2 : 1});
  const Tensor second = slice(x, 3, is_interleaved ? AxisRun{1, pairs, 2} : AxisRun{pairs, pairs});
  const Tensors terms{first * cosines, second * sines, first * sines, second * cosines};
  Tensors parts{terms[0] - terms[1], terms[2] + terms[3]};
  if (is_interleaved) {
    const Tensor both = concat(Tensors{reshape(parts[0], {-1, 1}), reshape(parts[1], {-1, 1})}, 1);
    parts = {reshape(both, {x.dim(0), x.dim(1), x.dim(2), turned})};
  }
  if (turned < x.dim(3))
    parts.push_back(cast(slice(x, 3, {turned, x.dim(3) - turned}), parts[0].dtype()));
  return {from_heads(call, concat(parts, 3))};
}

}  // namespace

Operators attention_operators() {
  const auto has_batch = [](const Call& call, size_t input, int axis) {
    return axis == 0 && (input != kMask || call.input(kMask).rank() == 4);
  };
  const auto is_no_table = [](const Call& call, size_t input, int axis) {
    return axis == 0 && call.input(input).rank() > (input == 3 ? 1 : 2);
  };
  return {{.name = "Attention", .run = attention, .keeps_apart = has_batch},
          {.name = "RotaryEmbedding", .run = rotary_embedding, .keeps_apart = is_no_table}};
}

}  // namespace tandem::imported
