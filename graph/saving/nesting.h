// Cuts a forward pass into segments, and those into smaller ones, so that the least is run again.
// This is the dynamic programme of Rotor (Beaumont, Eyraud-Dubois, Herrmann, Joly and Shilova).
#pragma once

#include "graph/saving/segments.h"

namespace tandem {

// A value that later links read.
struct Carried {
  size_t maker = 0;
  size_t last_reader = 0;
  int64_t bytes = 0;
};

// Links that the backward pass runs again, having kept only what leaves them.
struct Segment {
  size_t first = 0;
  size_t end = 0;
};

class Nesting {
 public:
  // Memory is counted in slots, of which the whole chain's peak takes this many.
  static constexpr int kSlots = 1024;

  Nesting(std::span<const Link> chain, std::span<const Carried> carried);

  // The least with which the forward pass is run again no more than so many times over.
  int least_slots(double most_passes) const;
  // The fastest that fit, each before those inside it. `slots` is no less than `least_slots`.
  std::vector<Segment> segments(int slots) const;

 private:
  // The links from one place where a cut is allowed up to a later one.
  struct Stretch {
    float seconds = 0;
    // What it makes for the links after it.
    int leaving = 0;
    // The time that it is run again for, with each count of slots. With more there is none.
    std::vector<float> extra;

    float extra_with(int slots) const { return slots < std::ssize(extra) ? extra[slots] : 0; }
  };

  Stretch& stretch(size_t first, size_t end) { return stretches_[first * places_.size() + end]; }
  const Stretch& stretch(size_t first, size_t end) const {
    return stretches_[first * places_.size() + end];
  }
  void measure(std::span<const Link> chain, std::span<const Carried> carried);
  float extra_if_cut(size_t first, size_t cut, size_t end, int slots) const;

  // From 0 to the chain's end.
  std::vector<size_t> places_;
  std::vector<Stretch> stretches_;
};

}  // namespace tandem
