#pragma once

#include <map>

#include "integration/distributed/placement.h"
#include "runtime/collectives/communicator.h"
#include "tandem/layers.h"

namespace tandem {

class Job;

// The ranks that train together, which may be this process alone. All of them make the same calls.
class Team {
 public:
  using Texts = std::map<std::string, std::string>;

  // Joins the job, if there is one, and takes this rank's part of the threads.
  explicit Team(const std::optional<Placement>& placement = std::nullopt);
  ~Team();

  int rank() const;
  int size() const;
  int ranks_on_this_machine() const { return neighbours_; }
  // Whether this rank shares its cores with more ranks or threads than they can run.
  bool is_oversubscribed() const { return is_oversubscribed_; }

  // These two work before `connect`.
  std::vector<std::string> exchange(const std::string& own);
  // Throws InputError, naming each setting on which a rank differs from rank 0.
  void require_agreement(const Texts& settings);

  void connect(Device device);
  // Null for a process alone.
  const std::shared_ptr<Communicator>& communicator() const { return communicator_; }

  // Row r holds rank r's values.
  std::vector<std::vector<double>> gather(std::span<const double> own);
  void wait_for_all();
  // These give every rank what rank 0 has.
  void share(Texts& texts);
  void share(const NamedTensors& tensors);

  // Call it once nothing else holds the communicator.
  void leave();
  // Call it while an exception is handled. It ends the job for all the ranks, and throws the first
  // failure among them.
  [[noreturn]] void fail_all();

 private:
  std::unique_ptr<Job> job_;
  std::shared_ptr<Communicator> communicator_;
  int rank_ = 0;
  int size_ = 1;
  int neighbours_ = 1;
  bool are_local_ = true;
  bool is_oversubscribed_ = false;
};

}  // namespace tandem
