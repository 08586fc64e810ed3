#pragma once

#include <functional>
#include <unordered_map>

#include "graph/ir/graph.h"
#include "ops/core/apply.h"

namespace tandem {

// Appends the ops that are called to a graph.
class Tracer final : public Recorder {
 public:
  // A pass's ops are not the model's calls, so it leaves their values untagged.
  enum class Tags : uint8_t { kKeep, kDrop };
  Tracer(Graph& graph, Tags tags);

  Tensor tensor(ValueId value) const;
  ValueId value(const Tensor& tensor);

  Tensor resolve(const Tensor& tensor) override { return this->tensor(value(tensor)); }
  Tensors record(const Op& op, TensorSpan inputs, TypeSpan outputs, Device device,
                 const ValueTag& tag) override;
  void assign(const Tensor& target, const Tensor& value) override;

 private:
  Capture& capture(const Tensor& tensor);
  void require_device(Device device) const;

  Graph& graph_;
  Tags tags_;
  uint64_t id_;
  std::unordered_map<const TensorImpl*, size_t> captures_;
};

// Calls the function once, on tensors that have types but no values.
Graph trace(const std::function<Tensors(TensorSpan)>& function, TypeSpan inputs, Device device);

}  // namespace tandem
