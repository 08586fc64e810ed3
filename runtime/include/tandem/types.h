// Errors, element types, shapes and devices.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

// The base of everything Tandem throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The caller's shapes, options or files are wrong. The message says how.
class InputError : public Error {
 public:
  using Error::Error;
};

// The work needs more memory than the device has. Thrown before the memory is touched.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

// The session was cancelled.
class Interrupted : public Error {
 public:
  Interrupted() : Error("interrupted") {}
};

// Each scope acts on the calling thread until it is destroyed.
class Scope {
 public:
  Scope() = default;
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
};

enum class DType : uint8_t {
  kF32,
  kBF16,
  kF16,
  kI64,
  kU8,
  kBool,
  kF64,
  kI8,
  kI16,
  kI32,
  kU16,
  kU32,
  kU64,
};

// The order of elements in memory. Shapes always read [N, C, H, W], whatever the layout.
enum class Layout : uint8_t { kRowMajor, kChannelsLast };

using Shape = std::vector<int64_t>;

class TensorType {
 public:
  static constexpr int kMaxRank = 8;

  TensorType() = default;
  // A channels-last order that equals the row-major one, as in [N, C, 1, 1], is stored as
  // row-major, so that types with the same bytes compare equal.
  TensorType(DType dtype, Shape shape, Layout layout = Layout::kRowMajor);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  Layout layout() const { return layout_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t dim(int axis) const { return shape_.at(axis); }
  int64_t elements() const { return elements_; }
  int64_t bytes() const;
  // In elements, one for each axis.
  Shape strides() const;

  TensorType with(DType dtype) const { return {dtype, shape_, layout_}; }
  TensorType with(Layout layout) const { return {dtype_, shape_, layout}; }

  bool operator==(const TensorType&) const = default;

 private:
  DType dtype_ = DType::kF32;
  Layout layout_ = Layout::kRowMajor;
  Shape shape_;
  int64_t elements_ = 1;
};

// Such as "f32[8,3,224,224]", with "{nhwc}" after a channels-last type.
std::string to_string(const TensorType& type);

class Backend;

// A cheap handle to a place where tensors live and kernels run.
class Device {
 public:
  // The CPU.
  Device();
  // "cpu"; "cuda" or "cuda:N"; "reference": slow, plain kernels on the CPU, to check the others
  // against; or an absent GPU such as "cuda:sm_90", whose tensors have types but no values.
  explicit Device(std::string_view name);

  const std::string& name() const;
  Backend& backend() const { return *backend_; }

  bool operator==(const Device&) const = default;

 private:
  Backend* backend_;
};

// The number of CPU threads that the current session's kernels use. It starts as OMP_NUM_THREADS,
// or else the process's CPU quota, and is never more than OpenMP will give. Set it before
// compiling: a compiled function keeps the count it was compiled with.
int cpu_threads();
void set_cpu_threads(int count);

}  // namespace tandem
