#include "graph/saving/bit_ledger.h"

#include <fmt/format.h>

#include <cmath>
#include <sstream>

#include "ops/codes/bit_allocation.h"
#include "ops/core/tensor_impl.h"
#include "runtime/random.h"

namespace tandem {

BitLedger::BitLedger(std::vector<Account> accounts, Tensor controls, const MemoryOptions& options)
    : accounts_(std::move(accounts)),
      controls_(std::move(controls)),
      seed_(options.seed),
      most_bits_(options.most_bits),
      sensitivities_(accounts_.size()) {
  for (const Account& account : accounts_)
    pool_bytes_ += account.planes * account.coding.plane_bytes();
}

void BitLedger::start_step() {
  if (is_reading_due()) sensitivities_ = sensitivities_after_reading();
  if (step_ % kStepsPerMove == kStepsPerReading) move_bits();
  has_run_ = true;
  // A short last batch has a graph of its own, whose noise must differ.
  Random random{seed_, static_cast<uint64_t>(accounts_[0].coding.samples),
                static_cast<uint64_t>(step_++)};
  std::vector<CodingControls> controls;
  int64_t end = 0;
  for (const Account& account : accounts_) {
    const int64_t offset = account.follows ? end : account.offset;
    controls.push_back({static_cast<int64_t>(random.bits() >> 32), offset, account.planes});
    end = offset + account.planes * account.coding.plane_bytes();
  }
  controls_.device().backend().stream().upload(buffer_of(controls_)->data(), controls.data(),
                                               controls_.type().bytes());
}

bool BitLedger::is_reading_due() const {
  return accounts_[0].ranges.defined() && has_run_ && step_ % kStepsPerReading == 0;
}

std::vector<double> BitLedger::sensitivities_after_reading() const {
  std::vector<double> sums = sensitivities_;
  for (size_t i = 0; i < accounts_.size(); ++i) {
    const Account& account = accounts_[i];
    const double gradient = account.gradient.defined() ? account.gradient.item() : 0;
    sums[i] += account.products * gradient * account.ranges.values().at(account.index);
  }
  // A step that overflowed in fp16 says nothing.
  return std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); }) ? sums
                                                                                  : sensitivities_;
}

void BitLedger::move_bits() {
  if (!accounts_[0].ranges.defined() || std::ranges::max(sensitivities_) == 0) return;
  // Values that meet no gradient which could be read keep their share.
  std::vector<BitClaim> claims;
  std::vector<Account*> claimants;
  int64_t bytes = pool_bytes_;
  for (size_t i = 0; i < accounts_.size(); ++i) {
    Account& account = accounts_[i];
    const Coding& coding = account.coding;
    if (account.gradient.defined()) {
      claims.push_back({sensitivities_[i] / static_cast<double>(coding.samples), coding.samples,
                        coding.plane_bytes()});
      claimants.push_back(&account);
    } else {
      bytes -= account.planes * coding.plane_bytes();
    }
  }
  const std::vector<int64_t> planes = allocate_planes(claims, bytes, most_bits_);
  for (size_t i = 0; i < planes.size(); ++i) claimants[i]->planes = planes[i];
  std::ranges::fill(sensitivities_, 0);
}

std::string BitLedger::state() const {
  // The tensors are not stored, so a reading cannot wait for the next step.
  const std::vector<double> sensitivities =
      is_reading_due() ? sensitivities_after_reading() : sensitivities_;
  std::string text = fmt::to_string(step_);
  for (size_t i = 0; i < accounts_.size(); ++i)
    text += fmt::format(" {} {}", accounts_[i].planes, sensitivities[i]);
  return text;
}

bool BitLedger::restore(const std::string& state) {
  BitLedger read = *this;
  read.has_run_ = false;
  std::istringstream numbers(state);
  bool suits = numbers >> read.step_ && read.step_ >= 0;
  int64_t bytes = 0;
  for (size_t i = 0; suits && i < accounts_.size(); ++i) {
    Account& account = read.accounts_[i];
    suits = numbers >> account.planes >> read.sensitivities_[i] &&
            account.planes >= account.coding.samples &&
            account.planes <= account.coding.samples * most_bits_ &&
            (account.ranges.defined() || account.planes == accounts_[i].planes);
    if (suits) bytes += account.planes * account.coding.plane_bytes();
  }
  if (!suits || !numbers.eof() || bytes > pool_bytes_) return false;
  *this = std::move(read);
  return true;
}

}  // namespace tandem
