// Five launches, each of which needs all of the one before: the groups' bounds and the masks, the
// samples' sensitivities, their bits, their places, and the codes.
#include "jit/gpu/quantize_code.h"

#include "jit/gpu/coded_matrix.h"
#include "ops/codes/bit_allocation.h"
#include "ops/defs/quantize.h"

namespace tandem::jit::gpu {
namespace {

constexpr int64_t kLanes = CodedMatrix::kLanes;
// Of a CodingControls, in i64s.
enum ControlField : uint8_t { kKey, kOffset, kPlanes, kFieldCount };

// Each emitter writes one launch. The workspace has, for each matrix and sample, an f64 of
// sensitivity, and after all of those an i64 of bits.
class QuantizeEmitter {
 public:
  QuantizeEmitter(const Problem& problem, const Target& target, const std::string& name)
      : op_(problem.op.get<Quantize>()),
        shape_(op_.codings.at(0)),
        vectors_(shape_.columns / kLanes),
        b_({name, std::max(shape_.elements(), op_.codings.back().end_of_header()) >
                      target.most_narrow_points}),
        rows_(b_.index_argument(shape_.rows())),
        samples_(b_.index_argument(shape_.samples)),
        first_control_(b_.index_argument(op_.first_control)),
        workspace_(b_.address_argument(AddressSlot::Area::kWorkspace, 0)) {
    for (int i = 0; i < problem.inputs.size(); ++i) inputs_.push_back(b_.input(i));
    for (int i = 0; i < problem.outputs.size(); ++i) outputs_.push_back(b_.output(i));
    for (const Coding& coding : op_.codings)
      matrices_.emplace_back(b_, coding, inputs_[Quantize::kPool]);
  }

  Launch bounds() && {
    return with_threads(shape_.groups() * vectors_, [&](Expr thread) {
      const Expr first = thread / vectors_ * Coding::kGroupRows;
      const Expr infinity = b_.data(std::numeric_limits<double>::infinity(), Element::kF32, kLanes);
      Exprs start;
      for (size_t i = 0; i < matrices_.size(); ++i)
        start.insert(start.end(), {infinity, infinity.constant(0) - infinity});
      const Exprs found = b_.loop(first, min(first + Coding::kGroupRows, rows_), b_.index(1), start,
                                  [&](Expr row, Exprs so_far) {
                                    const Exprs values = run_program(
                                        row, thread % vectors_ * kLanes, /*stores_masks=*/true);
                                    for (size_t i = 0; i < values.size(); ++i) {
                                      so_far[2 * i] = min(so_far[2 * i], values[i]);
                                      so_far[2 * i + 1] = max(so_far[2 * i + 1], values[i]);
                                    }
                                    return so_far;
                                  });
      for (size_t i = 0; i < matrices_.size(); ++i)
        matrices_[i].store_bounds(thread * kLanes, found[2 * i], found[2 * i + 1]);
    });
  }

  Launch sensitivities() && {
    return for_each_sample([&](int64_t matrix, Expr sample) {
      const Expr begin = sample * shape_.sample_rows;
      const Expr end = begin + shape_.sample_rows;
      const Expr total =
          sum(begin / Coding::kGroupRows, (end - 1) / Coding::kGroupRows + 1, Element::kF64,
              [&](Expr group) {
                const Expr first = group * Coding::kGroupRows;
                const Expr shared_rows =
                    min(first + Coding::kGroupRows, end) - select(first < begin, begin, first);
                return energy(matrix, group) * convert(splat(shared_rows, 1), Element::kF64);
              });
      store(total, workspace_, samples_ * matrix + sample);
    });
  }

  // As `allocate_planes`: a further bit is granted if fewer than the spare planes rank above it.
  Launch bits() && {
    return for_each_sample([&](int64_t matrix, Expr sample) {
      const Expr count = wide(samples_);
      const Expr planes = control(matrix, kPlanes);
      Expr bits = planes / count + one_if(wide(sample) < planes % count);
      if (op_.most_bits) bits = bits.constant(1);
      for (int own = 1; own < op_.most_bits.value_or(0); ++own) {
        const Expr rank = sum(b_.index(0), samples_, Element::kI64, [&](Expr other) {
          Expr above = count.constant(0);
          for (int theirs = 1; theirs < *op_.most_bits; ++theirs) {
            const Expr mine = gain(matrix, sample, own);
            const Expr rival = gain(matrix, other, theirs);
            const Expr wins_tie = wide(other) + count * theirs < wide(sample) + count * own;
            above = above + one_if((mine < rival) | ((mine == rival) & wins_tie));
          }
          return above;
        });
        bits = bits + one_if(rank < planes - count);
      }
      store(bits, workspace_, bits_offset(matrix) + sample);
    });
  }

  Launch places() && {
    return for_each_sample([&](int64_t matrix, Expr sample) {
      const auto bits_of = [&](Expr of) {
        return load(workspace_, Element::kI64, bits_offset(matrix) + of, 1);
      };
      const Expr before = sum(b_.index(0), sample, Element::kI64, bits_of);
      matrices_[matrix].store_place(
          sample, control(matrix, kOffset) + before * shape_.plane_bytes(), bits_of(sample));
      b_.when(sample < 1, [&] {
        const Expr total = sum(b_.index(0), samples_, Element::kF64,
                               [&](Expr of) { return sensitivity(matrix, of); });
        const Expr mean = total / convert(wide(rows_) * shape_.columns, Element::kF64);
        store(convert(mean, Element::kF32), outputs_[0], b_.index(matrix));
      });
    });
  }

  Launch codes() && {
    return with_threads(shape_.rows() * vectors_, [&](Expr thread) {
      const Exprs values =
          run_program(thread / vectors_, thread % vectors_ * kLanes, /*stores_masks=*/false);
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        matrices_[i].encode(thread * kLanes, values[i], convert(control(i, kKey), Element::kI32));
      }
    });
  }

 private:
  Launch with_threads(int64_t count, const std::function<void(Expr)>& body) {
    const Expr thread = b_.block() * kThreadsPerBlock + b_.thread();
    b_.when(thread < b_.index_argument(count), [&] { body(thread); });
    return std::move(b_).finish(ceil_div(count, kThreadsPerBlock));
  }

  Launch for_each_sample(const std::function<void(int64_t matrix, Expr sample)>& body) {
    return with_threads(shape_.samples, [&](Expr sample) {
      for (int64_t matrix = 0; matrix < std::ssize(matrices_); ++matrix) body(matrix, sample);
    });
  }

  Expr sum(Expr begin, Expr end, Element element, const std::function<Expr(Expr)>& term) {
    return b_.loop(begin, end, b_.index(1), {b_.data(0, element, 1)},
                   [&](Expr at, const Exprs& so_far) { return Exprs{so_far[0] + term(at)}; })[0];
  }

  static Expr wide(Expr index) { return convert(splat(index, 1), Element::kI64); }
  Expr one_if(Expr truth) const {
    return select(truth, b_.data(1, Element::kI64, 1), b_.data(0, Element::kI64, 1));
  }

  Expr control(int64_t matrix, ControlField field) const {
    return load(inputs_[Quantize::kControls], Element::kI64,
                (first_control_ + matrix) * int64_t{kFieldCount} + int64_t{field}, 1);
  }
  Expr bits_offset(int64_t matrix) const { return samples_ * (std::ssize(matrices_) + matrix); }
  Expr sensitivity(int64_t matrix, Expr sample) const {
    return load(workspace_, Element::kF64, samples_ * matrix + sample, 1);
  }
  // A NaN would rank above nothing, and so take more than the planes.
  Expr gain(int64_t matrix, Expr sample, int bits) const {
    const Expr value = sensitivity(matrix, sample);
    return select(value == value, value, value.constant(0)) *
           value.constant(gain_of_next_bit(bits));
  }

  // The sum of the squared ranges in one row of groups.
  Expr energy(int64_t matrix, Expr group) {
    return sum(b_.index(0), b_.index(vectors_), Element::kF64, [&](Expr vector) {
      const Expr ranges =
          convert(matrices_[matrix].range(group * shape_.columns + vector * kLanes), Element::kF64);
      const Expr squares = ranges * ranges;
      Expr total = lane_of(squares, 0);
      for (int64_t lane = 1; lane < kLanes; ++lane) total = total + lane_of(squares, lane);
      return total;
    });
  }

  Expr read(const Access& access, Expr offset) const {
    const Expr base = inputs_[access.operand];
    if (access.is_packed) return unpack_bits(load(base, Element::kU8, offset / 8, 1));
    const bool is_vector = access.strides[1] != 0;
    const Expr value =
        widen(load(base, element_of(access.dtype), offset, is_vector ? kLanes : 1), access.dtype);
    return is_vector ? value : splat(value, kLanes);
  }

  // Gives the values that are to be quantised.
  Exprs run_program(Expr row, Expr column, bool stores_masks) const {
    const auto offset_of = [&](const Access& access) {
      return row * access.strides[0] + column * access.strides[1];
    };
    Exprs values(op_.program.body.size());
    for (size_t id = 0; id < values.size(); ++id) {
      const auto& [fn, args, type, number] = op_.program.body[id];
      if (fn == ScalarFn::kLoad) {
        const Access& from = op_.program.loads[args[0]];
        values[id] = convert_scalars(read(from, offset_of(from)), scalar_type_of(from), type);
      } else if (fn == ScalarFn::kConstant) {
        values[id] = scalars(number, kLanes, row);
      } else {
        values[id] = call(op_.program.body, id, values);
      }
    }
    Exprs quantized;
    for (const auto& [access, id] : op_.program.stores) {
      const Expr value =
          convert_scalars(values[id], op_.program.body[id].type, scalar_type_of(access));
      if (access.operand == kInnerOperand) {
        quantized.push_back(value);
      } else if (stores_masks) {
        store(pack_bits(value), outputs_[access.operand], offset_of(access) / 8);
      }
    }
    return quantized;
  }

  const Quantize& op_;
  Coding shape_;
  int64_t vectors_;
  KernelBuilder b_;
  Expr rows_;
  Expr samples_;
  Expr first_control_;
  Expr workspace_;
  Exprs inputs_;
  Exprs outputs_;
  std::vector<CodedMatrix> matrices_;
};

}  // namespace

int64_t quantize_workspace_bytes(const Problem& problem) {
  const std::vector<Coding>& codings = problem.op.get<Quantize>().codings;
  return std::ssize(codings) * codings.at(0).samples * int64_t{sizeof(double) + sizeof(int64_t)};
}

Launches quantize_launches(const Problem& problem, const Target& target) {
  return {QuantizeEmitter(problem, target, "quantize_bounds").bounds(),
          QuantizeEmitter(problem, target, "quantize_sensitivities").sensitivities(),
          QuantizeEmitter(problem, target, "quantize_bits").bits(),
          QuantizeEmitter(problem, target, "quantize_places").places(),
          QuantizeEmitter(problem, target, "quantize_codes").codes()};
}

}  // namespace tandem::jit::gpu
