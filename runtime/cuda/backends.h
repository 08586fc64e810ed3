#pragma once

#include "runtime/cuda/gpu.h"

namespace tandem::cuda {

// A GPU, present or absent. It is never destroyed.
class GpuBackend : public Backend {
 public:
  GpuBackend(std::string name, DeviceFacts facts)
      : name_(std::move(name)), facts_(std::move(facts)) {}

  const std::string& name() const final { return name_; }
  const Target& target() const final;
  std::string hardware() const final;
  const DeviceFacts& facts() const { return facts_; }
  virtual std::shared_ptr<const Module> load_module(const std::string& ptx) = 0;

 private:
  std::string name_;
  DeviceFacts facts_;
};

// For "cuda", "cuda:N" or "cuda:sm_NN". Throws InputError with what is missing.
Backend& find_backend(std::string_view name);

std::unique_ptr<GpuBackend> make_absent_backend(int compute_capability);
std::unique_ptr<GpuBackend> make_present_backend(int ordinal);

}  // namespace tandem::cuda
