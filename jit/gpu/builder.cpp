#include "jit/gpu/builder.h"

#include <llvm/Support/xxhash.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/GPU/IR/GPUDialect.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/ImplicitLocOpBuilder.h>
#include <mlir/IR/Iterators.h>

#include <cstring>
#include <limits>

#include "jit/core/lowering.h"
#include "jit/gpu/kernel_module.h"

namespace tandem::jit::gpu {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;

struct KernelBuilder::State {
  explicit State(const KernelOptions& options) : options(options) {
    b.getContext()->loadDialect<mlir::gpu::GPUDialect>();
    b.setInsertionPointToStart(b.create<mlir::gpu::GPUModuleOp>("kernels").getBody());
    function = b.create<mlir::gpu::GPUFuncOp>(options.name, b.getFunctionType({pointer(0)}, {}));
    function->setAttr(mlir::gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
    function.setKnownBlockSize(llvm::ArrayRef<int32_t>{options.threads, 1, 1});
    function->setAttr(kResidentBlocksAttribute, b.getI32IntegerAttr(options.resident_blocks));
    b.setInsertionPointToStart(&function.getBody().front());

    row = function.getArgument(0);
    block = place<mlir::gpu::BlockIdOp>();
    if (options.is_batched) find_member();
    block = as_index(block);
    thread = as_index(place<mlir::gpu::ThreadIdOp>());
    last_in_prologue = &function.getBody().front().back();
  }

  mlir::Type pointer(unsigned space) { return LLVM::LLVMPointerType::get(b.getContext(), space); }

  template <class Op>
  Expr place() {
    return {b, b.create<arith::IndexCastOp>(b.getI32Type(), b.create<Op>(mlir::gpu::Dimension::x))};
  }

  Expr as_index(Expr x) {
    return options.has_wide_indices ? Expr(b, b.create<arith::ExtUIOp>(b.getI64Type(), x.value()))
                                    : x;
  }

  mlir::Value advance(mlir::Value address, Expr bytes) {
    return b.create<LLVM::GEPOp>(pointer(0), b.getI8Type(), address,
                                 mlir::ValueRange{bytes.value()});
  }

  Expr read_argument(mlir::Type type, int64_t bytes, Expr position) {
    auto load = b.create<LLVM::LoadOp>(type, advance(row, position), bytes);
    load.setInvariant(true);
    return {b, load};
  }

  // A binary search for the last member that starts at this block or before it.
  void find_member() {
    const auto first_block = [&](Expr member) {
      return read_argument(b.getI32Type(), sizeof(int32_t), member * sizeof(int32_t));
    };
    Expr member = block.constant(0);
    for (int64_t step = kMostBatchMembers / 2; step > 0; step /= 2) {
      const Expr next = member + step;
      member = select(block < first_block(next), member, next);
    }
    block = block - first_block(member);
    // The size is known only at the end.
    row_bytes = b.create<arith::ConstantOp>(b.getI32IntegerAttr(kMostArgumentBytes));
    row = advance(row, member * Expr(b, row_bytes) + kBatchHeaderBytes);
  }

  // Arguments are read at the start, so that they can be used anywhere.
  Expr add_argument(mlir::Type type, auto value) {
    const int64_t position = round_up(std::ssize(launch.arguments), sizeof(value));
    launch.arguments.resize(position + sizeof(value));
    std::memcpy(&launch.arguments[position], &value, sizeof(value));
    const mlir::OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfter(last_in_prologue);
    const Expr argument = read_argument(type, sizeof(value), block.constant(position));
    last_in_prologue = argument.value().getDefiningOp();
    return argument;
  }

  Exprs wrap(mlir::ValueRange values) {
    Exprs exprs;
    for (const mlir::Value value : values) exprs.emplace_back(b, value);
    return exprs;
  }

  KernelOptions options;
  mlir::OwningOpRef<mlir::ModuleOp> module = new_module();
  mlir::ImplicitLocOpBuilder b =
      mlir::ImplicitLocOpBuilder::atBlockEnd(module->getLoc(), module->getBody());
  mlir::gpu::GPUFuncOp function;
  mlir::Operation* last_in_prologue;
  // Where this block's arguments start.
  mlir::Value row;
  arith::ConstantOp row_bytes;
  Expr block;
  Expr thread;
  Launch launch;
};

KernelBuilder::KernelBuilder(const KernelOptions& options)
    : state_(std::make_unique<State>(options)) {}

KernelBuilder::~KernelBuilder() = default;

Expr KernelBuilder::block() const { return state_->block; }

Expr KernelBuilder::thread() const { return state_->thread; }

Expr KernelBuilder::data(double value, Element element, int64_t lanes) const {
  mlir::ImplicitLocOpBuilder& b = state_->b;
  const auto type = mlir::VectorType::get({lanes}, b.getF32Type());
  const auto number = static_cast<float>(value);
  return convert({b, b.create<arith::ConstantOp>(mlir::DenseElementsAttr::get(type, number))},
                 element);
}

Expr KernelBuilder::index_argument(int64_t value) {
  mlir::Builder& b = state_->b;
  if (state_->options.has_wide_indices) return state_->add_argument(b.getI64Type(), value);
  TANDEM_CHECK(value == static_cast<int32_t>(value));
  return state_->add_argument(b.getI32Type(), static_cast<int32_t>(value));
}

Expr KernelBuilder::float_argument(float value) {
  return splat(state_->add_argument(state_->b.getF32Type(), value), 1);
}

Expr KernelBuilder::word_argument(Number value) {
  return convert(splat(state_->add_argument(state_->b.getI64Type(), value.bits()), 1),
                 word_of(value.dtype()));
}

Expr KernelBuilder::address_argument(AddressSlot::Area area, int64_t index) {
  const Expr address = state_->add_argument(state_->pointer(kGlobalSpace), uint64_t{0});
  Launch& launch = state_->launch;
  launch.addresses.push_back({std::ssize(launch.arguments) - 8, area, index});
  return address;
}

Expr KernelBuilder::shared_memory(int64_t bytes) {
  mlir::ImplicitLocOpBuilder& b = state_->b;
  auto global =
      mlir::OpBuilder(state_->function)
          .create<LLVM::GlobalOp>(b.getLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), bytes),
                                  /*isConstant=*/false, LLVM::Linkage::Internal, "totals",
                                  mlir::Attribute(), /*alignment=*/16, kSharedSpace);
  return {b, b.create<LLVM::AddressOfOp>(global)};
}

void KernelBuilder::barrier() { state_->b.create<mlir::gpu::BarrierOp>(); }

Exprs KernelBuilder::loop(Expr begin, Expr end, Expr step, const Exprs& carried,
                          const std::function<Exprs(Expr, const Exprs&)>& body) {
  mlir::ImplicitLocOpBuilder& b = state_->b;
  const auto build = [&](mlir::OpBuilder&, mlir::Location, mlir::Value counter,
                         mlir::ValueRange values) {
    const Exprs next = body({b, counter}, state_->wrap(values));
    b.create<mlir::scf::YieldOp>(llvm::map_to_vector(next, std::mem_fn(&Expr::value)));
  };
  auto op =
      b.create<mlir::scf::ForOp>(begin.value(), end.value(), step.value(),
                                 llvm::map_to_vector(carried, std::mem_fn(&Expr::value)), build);
  return state_->wrap(op.getResults());
}

void KernelBuilder::when(Expr condition, const std::function<void()>& body) {
  mlir::ImplicitLocOpBuilder& b = state_->b;
  b.create<mlir::scf::IfOp>(condition.value(), [&](mlir::OpBuilder&, mlir::Location) {
    body();
    b.create<mlir::scf::YieldOp>();
  });
}

Launch KernelBuilder::finish(int64_t blocks) && {
  mlir::ImplicitLocOpBuilder& b = state_->b;
  const KernelOptions& options = state_->options;
  Launch launch = std::move(state_->launch);
  b.create<mlir::gpu::ReturnOp>();

  int64_t bytes = round_up(std::ssize(launch.arguments), 8);
  launch.arguments.resize(bytes);
  TANDEM_CHECK(bytes + kBatchHeaderBytes <= kMostArgumentBytes);
  if (options.is_batched) {
    state_->row_bytes.setValueAttr(b.getI32IntegerAttr(static_cast<int32_t>(bytes)));
    bytes = kMostArgumentBytes;
  }
  state_->function.setArgAttr(
      0, LLVM::LLVMDialect::getByValAttrName(),
      mlir::TypeAttr::get(LLVM::LLVMArrayType::get(b.getI64Type(), bytes / 8)));

  // Dead ops go first, which leaves less to read in a dump.
  state_->function.walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([](mlir::Operation* op) {
    if (mlir::isOpTriviallyDead(op)) op->erase();
  });
  launch.source = print_module(*state_->module);
  launch.entry = fmt::format("tandem_{}_{:016x}", options.name, llvm::xxh3_64bits(launch.source));
  if (blocks > std::numeric_limits<int32_t>::max()) {
    fail<OutOfMemory>("a {} kernel would need {} blocks, more than a GPU can launch", options.name,
                      blocks);
  }
  launch.blocks = blocks;
  launch.threads = options.threads;
  return launch;
}

}  // namespace tandem::jit::gpu
