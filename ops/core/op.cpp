#include "ops/core/op.h"

namespace tandem {

void Op::Concept::lacks(std::string_view rule) const {
  fail<Error>("internal error, please report it: {} has no rule named {}", name, rule);
}

Scalars Op::compute(ScalarBuilder& builder, const Scalars& in, TypeSpan out) const {
  Scalars results = self_->compute(builder, in);
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = results[i].to(out[i].dtype());
  }
  return results;
}

LoopProgram Op::program(TypeSpan in, TypeSpan out) const {
  if (traits().kind == OpKind::kFused) return self_->program();
  const Shape& space = index_space(*this, in, out);
  LoopBuilder loop(space);
  Scalars arguments;
  for (int i = 0; i < in.size(); ++i) arguments.push_back(loop.load(i, in[i], space));
  if (traits().kind == OpKind::kReduce) {
    loop.reduce(0, out[0], space, reducer(), arguments[0]);
  } else {
    const Scalars results = compute(loop.scalars(), arguments, out);
    for (int i = 0; i < out.size(); ++i) loop.store(i, out[i], results[i]);
  }
  return std::move(loop).finish();
}

}  // namespace tandem
