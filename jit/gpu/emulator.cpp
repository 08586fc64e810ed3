#include "jit/gpu/emulator.h"

#include <llvm/IR/Module.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#include "jit/core/lowering.h"
#include "jit/core/once_map.h"
#include "jit/core/vector_emitter.h"
#include "jit/cpu/host_code.h"
#include "jit/gpu/kernel_module.h"
#include "jit/gpu/kernels.h"

namespace tandem::jit::gpu {
namespace {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
using Builder = mlir::ImplicitLocOpBuilder;

// Sees every access. Generated code cannot unwind, so a bad one is noted and sent somewhere safe.
struct Watcher {
  static std::byte* check(Watcher* self, std::byte* address, int32_t space, int32_t bytes,
                          int32_t alignment, int32_t is_store) {
    const auto is_within = [&](std::span<const std::byte> area) {
      return address >= area.data() && address + bytes <= area.data() + area.size();
    };
    const bool is_aligned = reinterpret_cast<uintptr_t>(address) % alignment == 0;
    const bool is_allowed =
        space == kGlobalSpace
            ? !self->emulation.allows || self->emulation.allows(address, bytes, is_store != 0)
            : is_within(space == kSharedSpace ? self->shared : self->arguments);
    if (is_aligned && is_allowed) return address;
    if (self->fault.empty()) {
      self->fault = fmt::format("a {} of {} bytes at {} in address space {} is {}",
                                is_store != 0 ? "store" : "load", bytes, fmt::ptr(address), space,
                                is_aligned ? "out of bounds" : "misaligned");
    }
    return self->scratch.data();
  }

  const Emulation& emulation;
  std::span<const std::byte> arguments;
  std::span<const std::byte> shared;
  std::string fault;
  alignas(16) std::array<std::byte, 64> scratch{};
};

// One thread's work between two barriers.
using Phase = void (*)(const std::byte* arguments, int32_t block, int32_t thread, std::byte* shared,
                       decltype(&Watcher::check) check, Watcher* watcher);
enum PhaseArgument : uint8_t { kBlock = 1, kThread, kShared, kCheck, kWatcher };

struct HostKernel {
  std::vector<Phase> phases;
  int threads;
  int64_t argument_bytes;
  int64_t shared_bytes;
};

void add_phase_arguments(KernelModule& kernel) {
  mlir::func::FuncOp function = kernel.function;
  mlir::Builder b(function.getContext());
  const mlir::Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  const mlir::Type shared = LLVM::LLVMPointerType::get(b.getContext(), kSharedSpace);
  const mlir::Type number = b.getI32Type();
  for (const mlir::Type type : {number, number, shared, pointer, pointer}) {
    function.front().addArgument(type, function.getLoc());
  }
  function.setType(b.getFunctionType(function.front().getArgumentTypes(), {}));
  kernel.replace_places([&](Builder&) { return function.getArgument(kBlock); },
                        [&](Builder&) { return function.getArgument(kThread); });
  function.walk([&](LLVM::AddressOfOp op) {
    op.replaceAllUsesWith(mlir::Value(function.getArgument(kShared)));
    op.erase();
  });
}

// Some CPUs lack the instruction, and those that have it flush subnormals.
void expand_bf16_rounding(mlir::func::FuncOp function) {
  function.walk([](arith::BitcastOp bits) {
    auto rounding = bits.getIn().getDefiningOp<arith::TruncFOp>();
    if (!rounding) return;
    Builder b(bits.getLoc(), bits);
    const VectorEmitter vectors(b, mlir::cast<mlir::VectorType>(bits.getType()).getDimSize(0));
    bits.replaceAllUsesWith(vectors.narrow(rounding.getIn(), DType::kBF16));
  });
}

// Keeps the ops between two barriers, and those before them that they need.
void keep_phase(mlir::func::FuncOp function, int64_t wanted, int64_t phases) {
  int64_t phase = phases - 1;
  const auto ops = llvm::to_vector(llvm::make_pointer_range(function.front().without_terminator()));
  for (mlir::Operation* pointer : llvm::reverse(ops)) {
    mlir::Operation& op = *pointer;
    const bool is_barrier = KernelModule::is_barrier(&op);
    if (is_barrier) --phase;
    if (phase == wanted && !is_barrier) continue;
    if (op.use_empty()) {
      op.erase();
    } else if (auto load = mlir::dyn_cast<LLVM::LoadOp>(op)) {
      TANDEM_CHECK(load.getInvariant());
    } else {
      TANDEM_CHECK(mlir::isMemoryEffectFree(&op));
    }
  }
}

void watch_accesses(mlir::func::FuncOp function) {
  const auto watch = [&](auto op, mlir::Type data, bool is_store) {
    Builder b(op.getLoc(), op);
    const auto number = [&](int64_t value) -> mlir::Value {
      return b.create<arith::ConstantOp>(b.getI32IntegerAttr(static_cast<int32_t>(value)));
    };
    const LLVM::LLVMPointerType address = op.getAddr().getType();
    const llvm::SmallVector<mlir::Value> operands{function.getArgument(kCheck),
                                                  function.getArgument(kWatcher),
                                                  op.getAddr(),
                                                  number(address.getAddressSpace()),
                                                  number(mlir::DataLayout().getTypeSize(data)),
                                                  number(*op.getAlignment()),
                                                  number(is_store ? 1 : 0)};
    const auto type = LLVM::LLVMFunctionType::get(
        address, llvm::to_vector(mlir::ValueRange(operands).drop_front().getTypes()));
    op.getAddrMutable().assign(b.create<LLVM::CallOp>(type, operands).getResult());
  };
  function.walk([&](LLVM::LoadOp load) { watch(load, load.getType(), false); });
  function.walk([&](LLVM::StoreOp store) { watch(store, store.getValue().getType(), true); });
}

HostKernel compile(const std::string& source) {
  KernelModule kernel(source, "whole");
  add_phase_arguments(kernel);
  expand_bf16_rounding(kernel.function);
  const int64_t phases = 1 + llvm::count_if(kernel.function.front(), [](mlir::Operation& op) {
                           return KernelModule::is_barrier(&op);
                         });
  const auto name_of = [](int64_t phase) { return fmt::format("phase{}", phase); };
  for (int64_t phase = 0; phase < phases; ++phase) {
    mlir::func::FuncOp part = kernel.function.clone();
    part.setName(name_of(phase));
    kernel.module->push_back(part);
    keep_phase(part, phase, phases);
    watch_accesses(part);
  }
  kernel.function.erase();

  const std::string object = compile_for_host(
      [&](llvm::LLVMContext& context) { return lower_to_llvm(*kernel.module, context); });
  HostKernel host{{}, kernel.threads, kernel.argument_bytes, kernel.shared_bytes};
  for (int64_t phase = 0; phase < phases; ++phase) {
    host.phases.push_back(reinterpret_cast<Phase>(load_function(object, name_of(phase).c_str())));
  }
  return host;
}

}  // namespace

void emulate(const Launch& launch, const Emulation& emulation) {
  static OnceMap<HostKernel> compiled;
  const HostKernel& kernel = compiled.get(launch.entry, [&] { return compile(launch.source); });
  if (launch.threads != kernel.threads || std::ssize(launch.arguments) != kernel.argument_bytes) {
    fail<Error>("{} takes {} threads and {} bytes of arguments, not {} and {}", launch.entry,
                kernel.threads, kernel.argument_bytes, launch.threads, launch.arguments.size());
  }
  std::vector<std::byte> shared(kernel.shared_bytes);
  Watcher watcher{emulation, launch.arguments, shared};
  const auto nth = [&](int64_t i, int64_t count) {
    return static_cast<int32_t>(emulation.is_reversed ? count - 1 - i : i);
  };
  for (int64_t i = 0; i < launch.blocks; ++i) {
    const int32_t block = nth(i, launch.blocks);
    if (emulation.picks && !emulation.picks(block)) continue;
    // NaNs, for a thread that reads what none has written.
    std::ranges::fill(shared, std::byte{0xff});
    for (const Phase phase : kernel.phases) {
      for (int64_t j = 0; j < launch.threads; ++j) {
        phase(launch.arguments.data(), block, nth(j, launch.threads), shared.data(),
              &Watcher::check, &watcher);
      }
    }
    if (!watcher.fault.empty()) fail<Error>("{}, block {}: {}", launch.entry, block, watcher.fault);
  }
}

void emulate(std::string_view entry, const cuda::LaunchShape& shape,
             std::span<const std::byte> arguments, const Emulation& emulation) {
  TANDEM_CHECK(shape.grid[1] * shape.grid[2] * shape.block[1] * shape.block[2] == 1);
  const std::string name(entry);
  emulate({name,
           loaded_source(name),
           shape.grid[0],
           static_cast<int>(shape.block[0]),
           {arguments.begin(), arguments.end()}},
          emulation);
}

}  // namespace tandem::jit::gpu
