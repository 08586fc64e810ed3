#pragma once

#include <string>
#include <vector>

#include "ops/codes/coding.h"
#include "tandem/memory.h"
#include "tandem/tensor.h"

namespace tandem {

// The host's side of a graph's quantisers: it seeds each step's rounding, and shares a pool among
// the layers. The graph reads both from a tensor, so neither needs a compile.
class BitLedger {
 public:
  struct Account {
    Coding coding;
    // Whether its planes follow those of the account before. Otherwise they start at `offset`.
    bool follows = false;
    int64_t offset = 0;
    int64_t planes = 0;

    // For sharing by layer. The step leaves the mean squared range at `index` of the one tensor,
    // and the mean square of the gradient that meets these values in the other.
    Tensor ranges;
    int64_t index = 0;
    Tensor gradient;
    // How many products the values go into, each of which carries their error into a gradient.
    double products = 0;
  };

  static constexpr int64_t kStepsPerReading = 10;
  static constexpr int64_t kStepsPerMove = 100;

  // `controls` has a CodingControls for each account. Accounts with `ranges` all share one pool.
  BitLedger(std::vector<Account> accounts, Tensor controls, const MemoryOptions& options);

  void start_step();
  const std::vector<Account>& accounts() const { return accounts_; }

  // All that later steps depend on, as one line of numbers.
  std::string state() const;
  // Returns false, and changes nothing, for the state of other accounts.
  bool restore(const std::string& state);

 private:
  bool is_reading_due() const;
  // With what the last step left in the tensors.
  std::vector<double> sensitivities_after_reading() const;
  void move_bits();

  std::vector<Account> accounts_;
  Tensor controls_;
  uint64_t seed_;
  int most_bits_;
  int64_t pool_bytes_ = 0;
  int64_t step_ = 0;
  // Whether the accounts' tensors are those of the step before `step_`. After `restore` they are
  // not.
  bool has_run_ = false;
  // For each account, summed over the readings since the last move.
  std::vector<double> sensitivities_;
};

}  // namespace tandem
