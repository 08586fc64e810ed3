#include "integration/importers/learning.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "integration/importers/operators/table.h"
#include "runtime/session.h"
#include "runtime/text.h"

namespace tandem::imported {
namespace {

constexpr std::string_view kExportPlainly =
    "Export it with optimize=False, or with the older exporter in training mode and with "
    "do_constant_folding=False";

std::string flags_for(std::string_view flag, const std::vector<std::string>& names) {
  std::string flags;
  for (const std::string& name : names) flags += fmt::format(" {}={}", flag, pattern_for(name));
  return flags;
}

void require_no_lost_parameters(const Network& network, std::string_view model) {
  if (network.lost_parameters.empty()) return;
  fail(
      "the exporter of {} folded parameters into other tensors, so they cannot be learned: {}. {}. "
      "To "
      "train without them, give:\n {}",
      model, some_names(network.lost_parameters), kExportPlainly,
      flags_for("--freeze", network.lost_parameters));
}

// Updating such a tensor would change another, and one that is computed cannot be updated.
void require_own_statistics(const Network& network, std::string_view model) {
  std::vector<const Weight*> weights(network.names.size());
  for (const Weight& weight : network.weights) weights[weight.value] = &weight;
  const auto is_statistic = [&](ValueNumber value) {
    return value != kAbsent && weights[value] != nullptr &&
           weights[value]->role == TensorRole::kStatistic;
  };
  for (const Node& node : network.nodes) {
    const Operator& op = *find_operator(node.op);
    const bool updates = node.op == "BatchNormalization" && says_training(node, network.opset);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (has_input(op.learned, i) && is_statistic(node.inputs[i])) {
        fail("{} stores one tensor, {:?}, as a weight of {} and as a running statistic. {}", model,
             network.names[node.inputs[i]], network.describe(node), kExportPlainly);
      }
      const bool is_given = node.inputs[i] == kAbsent || is_statistic(node.inputs[i]);
      if (!updates || !has_input(op.statistics, i) || is_given) continue;
      const auto makes_it = [&](const Node& maker) {
        return std::ranges::count(maker.outputs, node.inputs[i]) > 0 &&
               is_statistic(maker.input(0)) && !has_input(find_operator(maker.op)->unread, 0);
      };
      if (std::ranges::any_of(network.nodes, makes_it)) {
        fail(
            "{}: the running statistics of {} pass through another node, so training could not "
            "update them. Export the model in f32",
            model, network.describe(node));
      }
    }
  }
}

bool is_finite(const Array& array) {
  for (int64_t i = 0; i < array.size(); ++i) {
    if (!std::isfinite(array.at(i).as<double>())) return false;
  }
  return true;
}

}  // namespace

void apply_roles(Network& network, const RoleRequest& request) {
  std::vector<RoleOfName> tensors;
  for (Weight& weight : network.weights) {
    if (is_float(weight.array.type) && !weight.decides_shape && !weight.array.bytes.empty())
      tensors.push_back({network.names[weight.value], weight.role});
  }
  const std::vector<std::string> lost = std::exchange(network.lost_parameters, {});
  std::vector<TensorRole> roles(lost.size(), TensorRole::kLearned);
  for (size_t i = 0; i < lost.size(); ++i) tensors.push_back({lost[i], roles[i]});
  request.apply(tensors);
  for (size_t i = 0; i < lost.size(); ++i) {
    if (roles[i] == TensorRole::kLearned) network.lost_parameters.push_back(lost[i]);
  }
}

void require_settled_roles(const Network& network, std::string_view model) {
  if (!network.obstacle.empty())
    fail("{} cannot train as it was written: {}. {}", model, one_line(network.obstacle),
         kExportPlainly);
  require_no_lost_parameters(network, model);
  require_own_statistics(network, model);
  std::vector<std::string> names;
  std::string lines;
  for (const Weight& weight : network.weights) {
    if (weight.role != TensorRole::kUnstated) continue;
    names.push_back(network.names[weight.value]);
    lines += fmt::format("\n  {} {}{}{}{}", one_line(names.back()), weight.array.type,
                         format_shape(weight.array.shape), weight.doubt.empty() ? "" : ", which ",
                         one_line(weight.doubt));
  }
  if (names.empty()) return;
  const bool has_doubts = std::ranges::any_of(network.weights, [](const Weight& weight) {
    return weight.role == TensorRole::kUnstated && !weight.doubt.empty();
  });
  fail(
      "{} does not say whether {} learned:{}\nName each with --learn or --freeze, from these:\n "
      "{}\n {}{}",
      model,
      names.size() == 1 ? "this tensor is" : fmt::format("these {} tensors are", names.size()),
      lines, flags_for("--learn", names), flags_for("--freeze", names),
      has_doubts
          ? fmt::format("\nEach then trains as the file stores it. {} to keep the model's own "
                        "tensors.",
                        kExportPlainly)
          : "");
}

void learn_unstated(Network& network, std::string_view model) {
  std::vector<std::string> learned;
  std::vector<std::string> infinite;
  for (Weight& weight : network.weights) {
    if (weight.role != TensorRole::kUnstated) continue;
    // An update would turn an infinity into a NaN, and end the run.
    const bool can_learn = is_finite(weight.array);
    weight.role = can_learn ? TensorRole::kLearned : TensorRole::kFrozen;
    (can_learn ? learned : infinite).push_back(network.names[weight.value]);
  }
  if (!learned.empty()) {
    notice(
        "{} does not say whether these are learned: {}. This run only times its step, so it learns "
        "them unless you --freeze them",
        model, some_names(learned));
  }
  if (!infinite.empty())
    notice("these hold infinities, and cannot be learned: {}", some_names(infinite));
  if (!network.lost_parameters.empty()) {
    notice(
        "the exporter folded these parameters into other tensors, so the step is not the original "
        "model's: {}",
        some_names(network.lost_parameters));
  }
}

}  // namespace tandem::imported
