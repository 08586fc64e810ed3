#pragma once

#include "integration/importers/replay.h"
#include "integration/nn/model_state.h"
#include "tandem/layers.h"

namespace tandem::imported {

// A network with its weights on a device.
class Model {
 public:
  // Values in place of the network's own.
  using StoredValues = std::map<ValueNumber, Array>;

  struct Options {
    Device device;
    // For dropout.
    uint64_t seed = 0;
    bool updates_statistics = true;
    // False makes zeros, which inside a trace take no memory.
    bool has_values = true;
    // False keeps its products as nodes of their own.
    bool fuses_attention = true;
    StoredValues stored;
  };

  Model(std::shared_ptr<const Network> network, const Options& options);

  // Takes a value for each input, which must be a constant if that decides a shape, and the same
  // one whenever the shapes are the same.
  Values operator()(const Values& inputs, Purpose purpose);

  // Under their names in the network. Some fixed tensors are on the CPU, whatever the device.
  const ModelState& state() const { return state_; }

  // A copy of the network, with the values that its weights have now.
  Network present_network() const;
  // Waits for the device. Throws InputError, which names the node, if a call so far has met an
  // index outside its table or divided an integer by 0.
  void require_no_fault() const { surroundings_.faults->throw_if_raised(); }

  // The shape of every value, from a trace. It needs no learned values.
  static std::vector<Shape> value_shapes(const std::shared_ptr<const Network>& network,
                                         const std::vector<Shape>& inputs);

 private:
  // Those of `inputs` that are constants are used as they are.
  static std::vector<Shape> trace_shapes(const std::shared_ptr<const Network>& network,
                                         const Values& inputs, const std::vector<Shape>& shapes);
  Replay& replay_for(const Values& inputs, Purpose purpose);

  std::shared_ptr<const Network> network_;
  Surroundings surroundings_;
  // For each value of the network.
  Values weights_;
  ModelState state_;
  std::map<std::pair<std::vector<Shape>, Purpose>, Replay> replays_;
};

}  // namespace tandem::imported
