#include "ops/cpu/conv/lookahead.h"

#include <algorithm>

#include "ops/cpu/kernels.h"
#include "runtime/types.h"

namespace tandem::conv {

using simd::kPieceBytes;

namespace {

// Returns how many it listed.
TANDEM_VECTORISED int64_t list_pieces(Region region, const std::byte** pieces, int64_t room) {
  int64_t across = ceil_div(region.bytes, kPieceBytes);
  int64_t step = kPieceBytes;
  if (across == 1) {
    across = std::exchange(region.rows, 1);
    step = region.step;
  }
  int64_t count = 0;
  for (int64_t row = 0; row < region.rows; ++row) {
    const std::byte* piece = static_cast<const std::byte*>(region.data) + row * region.step;
    const int64_t end = std::min(count + across, room);
    for (; count < end; ++count, piece += step) pieces[count] = piece;
  }
  return count;
}

}  // namespace

void Lookahead::restart(int64_t products) {
  next_ = end_ = kMostPieces;
  products_ = products;
}

void Lookahead::expect(Region region) {
  if (region.step <= std::max(region.bytes, kPieceBytes)) {
    region = {region.data, region.step * (region.rows - 1) + region.bytes};
  }
  end_ += list_pieces(region, &pieces_[0] + end_, std::ssize(pieces_) - end_);
}

void Lookahead::multiply(simd::Product product, std::initializer_list<Region> urgent) {
  int64_t count = 0;
  for (const Region& region : urgent) {
    const int64_t pieces = std::min(ceil_div(region.bytes, kPieceBytes), kMostPieces - count);
    count += pieces;
    list_pieces(region, &pieces_[0] + next_ - count, pieces);
  }
  const int64_t share = ceil_div(end_ - next_, std::max<int64_t>(products_--, 1));
  product.ahead = std::span(pieces_).subspan(next_ - count, count + share);
  next_ += std::max<int64_t>(simd::multiply(product) - count, 0);
}

}  // namespace tandem::conv
