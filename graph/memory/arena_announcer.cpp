#include "graph/memory/arena_announcer.h"

#include "runtime/valgrind.h"

namespace tandem {

ArenaAnnouncer::~ArenaAnnouncer() {
  for (const auto& [offset, last] : blocks_) valgrind::tensor_gone(arena_ + offset);
}

void ArenaAnnouncer::before(NodeId node) {
  std::erase_if(blocks_, [&](const auto& block) {
    if (block.second < node) valgrind::tensor_gone(arena_ + block.first);
    return block.second < node;
  });
  for (; next_ < plan_.tenants.size() && plan_.tenants[next_].first <= node; ++next_) {
    const Tenant& tenant = plan_.tenants[next_];
    const int64_t offset = tenant.offset - plan_.frame_bytes;
    if (offset < 0 || tenant.first < first_node_) continue;
    if (!tenant.takes_over) valgrind::arena_tensor(arena_ + offset, tenant.bytes);
    blocks_[offset] = tenant.hands_over ? tenant.last + 1 : tenant.last;
  }
}

}  // namespace tandem
