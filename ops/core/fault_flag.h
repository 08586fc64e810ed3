#pragma once

#include <map>
#include <string>

#include "tandem/tensor.h"

namespace tandem {

// Notes on the device the first check that fails, since a kernel cannot throw. The checks are
// ordinary ops, so they are traced and fused like any other.
class FaultFlag {
 public:
  // The error's text, with the offending value between its two parts unless the second is empty.
  using Message = std::pair<std::string, std::string>;

  explicit FaultFlag(Device device);

  // The range must include 0.
  void require_within(const Tensor& integers, int64_t lowest, int64_t highest,
                      const Message& message);
  // Waits for the device, and throws InputError if any check has failed since the last call.
  void throw_if_raised();

 private:
  // The number of each check, from 1.
  std::map<Message, int64_t> checks_;
  // That of the check that failed, or 0.
  Tensor failed_;
  Tensor value_;
};

}  // namespace tandem
