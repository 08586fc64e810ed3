#include "integration/harness/batch_search.h"

#include <algorithm>
#include <cmath>

namespace tandem {
namespace {

constexpr int64_t kFirstGuess = 32;
// After this many guesses along a line, every other one halves what is left.
constexpr int kTrustedGuesses = 6;

// The answer is at least `fitting`, and below `too_large`.
struct Bracket {
  int64_t fitting = 0;
  int64_t too_large = kLargestBatch + 1;

  bool is_closed() const { return too_large - fitting == 1; }
  void note(int64_t batch, bool fits) { (fits ? fitting : too_large) = batch; }
  int64_t middle() const {
    return too_large > kLargestBatch ? std::min(2 * fitting, kLargestBatch)
                                     : (fitting + too_large) / 2;
  }
};

}  // namespace

int64_t largest_batch_by_load(const std::function<double(int64_t)>& load) {
  Bracket bracket;
  int64_t previous = 0;
  double previous_load = 0;
  for (int64_t batch = kFirstGuess, guesses = 1;; ++guesses) {
    const double share = load(batch);
    bracket.note(batch, share <= 1);
    if (bracket.is_closed()) return bracket.fitting;
    const double slope = (share - previous_load) / static_cast<double>(batch - previous);
    previous = batch;
    previous_load = share;
    if (slope > 0 && (guesses < kTrustedGuesses || guesses % 2 == 0)) {
      batch = std::llround(std::clamp(std::floor(static_cast<double>(batch) + (1 - share) / slope),
                                      static_cast<double>(bracket.fitting + 1),
                                      static_cast<double>(bracket.too_large - 1)));
    } else {
      batch = bracket.middle();
    }
  }
}

int64_t largest_batch_by_trial(int64_t first, const std::function<bool(int64_t)>& fits) {
  Bracket bracket;
  for (int64_t batch = first; !bracket.is_closed(); batch = bracket.middle())
    bracket.note(batch, fits(batch));
  return bracket.fitting;
}

}  // namespace tandem
