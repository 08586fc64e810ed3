#pragma once

// Which rank of which job this process is, from its flags and its launcher's variables.

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tandem {

inline constexpr int kMostRanks = 4096;

struct RankFlags {
  std::optional<int> count;
  // A bare number as --device.
  std::optional<int> rank;
  std::optional<std::string> server;
  std::optional<int> port;
  double timeout_seconds = 300;
  bool scales_batch = false;
};

struct Placement {
  int rank = 0;
  int ranks = 1;
  // Among those of this machine. It chooses the GPU.
  int local_rank = 0;
  // Where rank 0 listens.
  std::string server;
  // Whether a launcher gave that name for ranks on several machines.
  bool spans_machines = false;
  // Rank 0 takes the first that is free.
  std::vector<int> ports;
  // A socket that listens there already, or -1.
  int listener = -1;
  // Ranks join only a job with the same token.
  std::string token;
  // Whether `-n` started it. Such ranks share a terminal, so only rank 0 speaks.
  bool is_own_launch = false;
  double timeout_seconds = 300;
};

// Null for a variable that is not set.
using Environment = std::function<const char*(const char*)>;

// Empty unless this process is one of several ranks. Throws InputError for flags that do not fit
// each other or the launcher. Under MPICH's mpiexec on several machines, it waits for the other
// ranks.
std::optional<Placement> find_placement(const RankFlags& flags, const Environment& environment);

// The first host of a Slurm list such as "gpu[03-05,09],cpu1".
std::string first_host(std::string_view list);

}  // namespace tandem
