#include "jit/gpu/kernel_module.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/GPU/IR/GPUDialect.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Parser/Parser.h>

#include "jit/core/lowering.h"
#include "runtime/error.h"

namespace tandem::jit::gpu {

namespace LLVM = mlir::LLVM;

KernelModule::KernelModule(const std::string& source, const std::string& name)
    : module(new_module()) {
  mlir::MLIRContext* context = module->getContext();
  context->loadDialect<mlir::gpu::GPUDialect>();
  const auto parsed = mlir::parseSourceString<mlir::ModuleOp>(source, context);
  TANDEM_CHECK(parsed);
  auto b = mlir::ImplicitLocOpBuilder::atBlockEnd(module->getLoc(), module->getBody());

  parsed.get().walk([&](LLVM::GlobalOp shared) {
    shared_bytes = mlir::cast<LLVM::LLVMArrayType>(shared.getType()).getNumElements();
    b.clone(*shared);
  });
  parsed.get().walk([&](mlir::gpu::GPUFuncOp kernel) {
    threads = kernel.getKnownBlockSize()->front();
    resident_blocks = kernel->getAttrOfType<mlir::IntegerAttr>(kResidentBlocksAttribute).getInt();
    const auto words =
        kernel.getArgAttrOfType<mlir::TypeAttr>(0, LLVM::LLVMDialect::getByValAttrName());
    argument_bytes = 8 * mlir::cast<LLVM::LLVMArrayType>(words.getValue()).getNumElements();
    function = b.create<mlir::func::FuncOp>(name, kernel.getFunctionType());
    function.getBody().takeBody(kernel.getBody());
  });
  function.front().getTerminator()->erase();
  b.setInsertionPointToEnd(&function.front());
  b.create<mlir::func::ReturnOp>();
}

void KernelModule::replace_places(Place block, Place thread) {
  function.walk([&](mlir::Operation* op) {
    if (!mlir::isa<mlir::gpu::BlockIdOp, mlir::gpu::ThreadIdOp>(op)) return;
    mlir::ImplicitLocOpBuilder b(op->getLoc(), op);
    const mlir::Value place = mlir::isa<mlir::gpu::BlockIdOp>(op) ? block(b) : thread(b);
    op->replaceAllUsesWith(b.create<mlir::arith::IndexCastOp>(b.getIndexType(), place));
    op->erase();
  });
}

bool KernelModule::is_barrier(mlir::Operation* op) { return mlir::isa<mlir::gpu::BarrierOp>(op); }

}  // namespace tandem::jit::gpu
