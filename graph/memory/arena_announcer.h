#pragma once

#include <map>

#include "graph/memory/plan.h"

namespace tandem {

// Tells Valgrind of the tensors that come and go inside the arena during one run of a step.
class ArenaAnnouncer {
 public:
  ArenaAnnouncer(const MemoryPlan& plan, const std::byte* arena, NodeId first_node)
      : plan_(plan), arena_(arena), first_node_(first_node) {}
  ~ArenaAnnouncer();
  ArenaAnnouncer(const ArenaAnnouncer&) = delete;
  ArenaAnnouncer& operator=(const ArenaAnnouncer&) = delete;

  // Nodes come in order.
  void before(NodeId node);

 private:
  const MemoryPlan& plan_;
  const std::byte* arena_;
  NodeId first_node_;
  size_t next_ = 0;
  // By offset, the node after which a block goes. One that is written over stays, with its bytes.
  std::map<int64_t, NodeId> blocks_;
};

}  // namespace tandem
