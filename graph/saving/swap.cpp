#include "graph/saving/swap.h"

#include <cmath>
#include <deque>
#include <ranges>

#include "graph/ir/rewriter.h"
#include "ops/defs/quantize.h"
#include "ops/defs/swap.h"

namespace tandem {
namespace {

// With full effort, even if weights and their gradients make up the peak.
constexpr double kLeastSwappedShare = 0.5;

// Each field is the node before which something happens.
struct Trip {
  ValueId value;
  NodeId leaves;
  // From here until `needed`, no kernel reads it.
  NodeId idle;
  NodeId needed;
  NodeId has_left = kNone;
  NodeId returns = kNone;
};

class TripPlanner {
 public:
  TripPlanner(const Graph& graph, const StepOutline& outline, double effort)
      : outline_(outline), live_(outline.live) {
    std::vector<Trip> all;
    for (const ValueId value : outline.saved) {
      const NodeId idle = outline.last_early_reader(value) + 1;
      // A pool is filled by its readers.
      const bool is_pool = graph.producer(value)->op.get_if<ReservePool>() != nullptr;
      all.push_back({value, is_pool ? idle : outline.made[value] + 1, idle,
                     outline.first_late_reader(value)});
      add_over(live_, idle, all.back().needed, -outline.bytes[value]);
      if (!is_pool) least_window_ = std::max(least_window_, outline.bytes[value]);
    }
    const int64_t least = most_over(live_, 0, end());
    most_bytes_ = least + std::llround((1 - effort) * static_cast<double>(outline.peak() - least));
    double may_stay = 0;
    for (const ValueId value : outline.saved)
      may_stay += (1 - kLeastSwappedShare * effort) * static_cast<double>(outline.bytes[value]);
    for (const Trip& trip : std::views::reverse(all)) {
      const int64_t bytes = outline.bytes[trip.value];
      if (static_cast<double>(bytes) <= may_stay &&
          most_over(live_, trip.idle, trip.needed) + bytes <= most_bytes_) {
        may_stay -= static_cast<double>(bytes);
        add_over(live_, trip.idle, trip.needed, bytes);
      } else {
        trips_.push_back(trip);
      }
    }
    least_window_ = std::min(least_window_, (outline.peak() - most_bytes_) / 2);
  }

  std::vector<Trip> plan() && {
    std::ranges::sort(trips_, {},
                      [](const Trip& trip) { return std::pair(trip.idle, trip.value); });
    linger(
        0, outline_.turn, 1, [](const Trip& trip) { return trip.idle; },
        [](Trip& trip, NodeId id) { trip.has_left = id; });
    std::ranges::sort(trips_, std::greater(),
                      [](const Trip& trip) { return std::pair(trip.needed, -trip.value); });
    linger(
        end() - 1, outline_.resumption - 1, -1, [](const Trip& trip) { return trip.needed - 1; },
        [](Trip& trip, NodeId id) { trip.returns = id + 1; });
    // Those that start back together go in the order of need.
    std::ranges::reverse(trips_);
    return std::move(trips_);
  }

 private:
  NodeId end() const { return static_cast<NodeId>(live_.size()); }

  // Walks towards the turn. A value that no kernel needs keeps its memory until a node wants it.
  void linger(NodeId from, NodeId to, int step, auto&& first_idle_node, auto&& release) {
    std::deque<Trip*> held;
    int64_t held_bytes = 0;
    auto next = trips_.begin();
    for (NodeId id = from; next != trips_.end() || !held.empty(); id += step) {
      for (; next != trips_.end() && first_idle_node(*next) == id; ++next) {
        held.push_back(&*next);
        held_bytes += outline_.bytes[next->value];
      }
      for (; !held.empty() &&
             (id == to || held_bytes > std::max(most_bytes_ - live_[id], least_window_));
           held.pop_front()) {
        release(*held.front(), id);
        held_bytes -= outline_.bytes[held.front()->value];
      }
    }
  }

  const StepOutline& outline_;
  std::vector<int64_t> live_;
  std::vector<Trip> trips_;
  int64_t most_bytes_ = 0;
  // This much may be on its way even at the peak, so that the copies never stop.
  int64_t least_window_ = 0;
};

}  // namespace

Graph swap_saved_values(const Graph& graph, const StepOutline& outline, double effort,
                        const std::shared_ptr<SwapSpace>& space) {
  const std::vector<Trip> trips = TripPlanner(graph, outline, effort).plan();
  enum Step : uint8_t { kLeave, kHasLeft, kReturn, kHasReturned };
  std::vector<std::tuple<NodeId, Step, int>> steps;
  for (int slot = 0; slot < trips.size(); ++slot) {
    const Trip& trip = trips[slot];
    steps.insert(steps.end(), {{trip.leaves, kLeave, slot},
                               {trip.has_left, kHasLeft, slot},
                               {trip.returns, kReturn, slot},
                               {trip.needed, kHasReturned, slot}});
  }
  std::ranges::sort(steps);

  Rewriter out(graph);
  std::vector<ValueId> returned(graph.values.size(), kNone);
  const auto take = [&](Step step, int slot) {
    using enum Swap::Stage;
    const ValueId value = trips[slot].value;
    const Swap op{std::array{kOut, kWait, kIn, kWait}.at(step), space, slot, graph.type(value)};
    const Origin origin{graph.producer(value)->origin.layer,
                        step < kReturn ? Phase::kForward : Phase::kBackward};
    if (step == kReturn) {
      returned[value] = out.add(op, {}, origin).outputs[0];
    } else {
      out.add(op, {step < kReturn ? out[value] : returned[value]}, origin);
    }
  };
  auto next = steps.begin();
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    for (; next != steps.end() && std::get<0>(*next) == id; ++next)
      take(std::get<1>(*next), std::get<2>(*next));
    const Node& node = graph.nodes[id];
    std::vector<ValueId> inputs = out[node.inputs];
    for (size_t i = 0; i < inputs.size() && !node.is_view(); ++i) {
      const ValueId root = returned[graph.root(node.inputs[i])];
      if (root != kNone) inputs[i] = out.view_like(node.inputs[i], root);
    }
    out.emit(node, node.op, std::move(inputs));
  }
  return std::move(out).finish();
}

}  // namespace tandem
