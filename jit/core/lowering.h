// From the arith, math and scf dialects down to LLVM's IR.
#pragma once

#include <mlir/IR/BuiltinOps.h>

#include <memory>
#include <string>

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace tandem::jit {

// It belongs to the calling thread.
mlir::OwningOpRef<mlir::ModuleOp> new_module();
std::string print_module(mlir::ModuleOp module);

// Changes `module` on the way.
std::unique_ptr<llvm::Module> lower_to_llvm(mlir::ModuleOp module, llvm::LLVMContext& context);

}  // namespace tandem::jit
