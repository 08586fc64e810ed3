#include "ops/cpu/codes/unpacking.h"

#include "ops/cpu/codes/vectors.h"

namespace tandem {
namespace {

constexpr int64_t kPieceFloats = 2048;

bool is_coded(const NestedAccess& access) { return access.coding.has_value(); }

// Its rows are `width` floats apart.
std::shared_ptr<const LoopNest> reading_pieces(LoopNest nest, int64_t width) {
  for (NestedAccess& load : nest.loads) {
    if (!is_coded(load)) continue;
    TANDEM_CHECK(load.column_stride == 1 && nest.columns % Coding::kColumnStep == 0);
    load.coding.reset();
    int64_t stride = width;
    for (size_t axis = load.row_strides.size(); axis-- > 0; stride *= nest.rows.extents[axis]) {
      load.row_strides[axis] = stride;
    }
  }
  return std::make_shared<const LoopNest>(std::move(nest));
}

void unpack_run(const Coding& coding, const std::byte* pool, int64_t element, int64_t count,
                float* values) {
  while (count > 0) {
    const int64_t column = element % coding.columns;
    const int64_t columns = std::min(count, coding.columns - column);
    const int64_t rows = column == 0 ? count / columns : 1;
    simd::unpack(coding, pool,
                 {element / coding.columns, rows, 1, column, columns, values, columns});
    element += rows * columns;
    values += rows * columns;
    count -= rows * columns;
  }
}

class UnpackingTile {
 public:
  UnpackingTile(std::shared_ptr<const LoopNest> nest, int64_t width, const TileCompiler& compile)
      : nest_(std::move(nest)), width_(width), function_(compile(reading_pieces(*nest_, width))) {}

  void operator()(const Tile& tile) const {
    const int64_t rows = kPieceFloats / width_;
    for (int64_t row = tile.first_row; row < tile.end_row; row += rows) {
      for (int64_t column = 0; column < tile.columns; column += width_) {
        Tile piece = tile;
        piece.first_row = row;
        piece.end_row = std::min(row + rows, tile.end_row);
        piece.columns = std::min(width_, tile.columns - column);
        if (piece.accumulators != nullptr && !nest_->reduces_columns) piece.accumulators += column;
        run_piece(piece, column);
      }
    }
  }

 private:
  void run_piece(Tile piece, int64_t column) const {
    alignas(64) std::array<std::array<float, kPieceFloats>, LoopProgram::kMaxAccesses> values;
    std::array<void*, LoopProgram::kMaxAccesses> pointers;
    const size_t loads = nest_->loads.size();
    for (size_t i = 0, used = 0; i < loads + nest_->stores.size(); ++i) {
      const NestedAccess& access = i < loads ? nest_->loads[i] : nest_->stores[i - loads].access;
      auto* data = static_cast<std::byte*>(piece.pointers[i]);
      if (!is_coded(access)) {
        pointers.at(i) = data + bytes_before(access, column * access.column_stride);
        continue;
      }
      float* unpacked = values[used++].data();
      unpack(access, data, piece.first_elements[i] + column, piece, unpacked);
      // Row 0 need not exist.
      pointers.at(i) = std::bit_cast<void*>(std::bit_cast<uintptr_t>(unpacked) -
                                            piece.first_row * width_ * sizeof(float));
    }
    piece.pointers = pointers.data();
    function_(piece);
  }

  void unpack(const NestedAccess& access, const std::byte* pool, int64_t element, const Tile& piece,
              float* values) const {
    const Coding& coding = *access.coding;
    const auto start_of = [&](int64_t row) {
      return element + nest_->rows.offset(access.row_strides, row);
    };
    const int64_t start = start_of(piece.first_row);
    const int64_t column = start % coding.columns;
    const int64_t stride = access.row_strides.size() == 1 ? access.row_strides[0] : 0;
    if (stride > 0 && stride % coding.columns == 0 && column + piece.columns <= coding.columns) {
      return simd::unpack(coding, pool,
                          {start / coding.columns, piece.end_row - piece.first_row,
                           stride / coding.columns, column, piece.columns, values, width_});
    }
    for (int64_t row = piece.first_row; row < piece.end_row; ++row, values += width_) {
      unpack_run(coding, pool, start_of(row), piece.columns, values);
    }
  }

  std::shared_ptr<const LoopNest> nest_;
  int64_t width_;
  TileFunction function_;
};

}  // namespace

TileFunction compile_with_unpacking(const std::shared_ptr<const LoopNest>& nest,
                                    int64_t most_columns, const TileCompiler& compile) {
  if (std::ranges::none_of(nest->loads, is_coded)) return compile(nest);
  return UnpackingTile(nest, std::min({nest->columns, most_columns, kPieceFloats}), compile);
}

}  // namespace tandem
