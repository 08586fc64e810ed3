#include "integration/distributed/placement.h"

#include <sys/socket.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <climits>
#include <random>

#include "integration/distributed/pmi.h"
#include "integration/io/flag_values.h"
#include "runtime/error.h"

namespace tandem {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
constexpr int kMostPort = 65535;
// Below the ports that Linux hands out by itself.
constexpr int kFirstDerivedPort = 20000;
constexpr int kDerivedPorts = 10000;
constexpr int kPortsToTry = 8;

// The names of a launcher's variables.
struct Launcher {
  std::string_view name;
  const char* rank;
  const char* ranks;
  const char* local_rank;
  // The ranks on this machine. Slurm gives a list, which is that number only for a single node.
  const char* local_ranks;
  // Together they tell one job from another.
  std::array<const char*, 2> job;
};

// The innermost comes first: srun may start torchrun or mpirun.
constexpr std::array<Launcher, 5> kLaunchers{{
    {"-n", "TANDEM_RANK", "TANDEM_RANKS", "TANDEM_RANK", "TANDEM_RANKS", {"TANDEM_LAUNCH", ""}},
    {"torchrun",
     "RANK",
     "WORLD_SIZE",
     "LOCAL_RANK",
     "LOCAL_WORLD_SIZE",
     {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {"mpirun",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", ""}},
    {"mpiexec",
     "PMI_RANK",
     "PMI_SIZE",
     "MPI_LOCALRANKID",
     "MPI_LOCALNRANKS",
     {"PMI_JOBID", "PMI_KVSNAME"}},
    {"srun",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID",
     "SLURM_STEP_TASKS_PER_NODE",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

class Variables {
 public:
  explicit Variables(const Environment& environment) : environment_(environment) {}

  std::string text(const char* name) const {
    const char* value = environment_(name);
    return value != nullptr ? value : "";
  }

  std::optional<int> number(const char* name, int least, int most) const try {
    if (text(name).empty()) return std::nullopt;
    return static_cast<int>(parse_integer(text(name), least, most));
  } catch (const InputError& error) {
    fail("the variable {}: {}", name, error.what());
  }

 private:
  const Environment& environment_;
};

// `srun --mpi=pmi2` sets PMI_RANK too. mpiexec may start its proxies with srun, and then Slurm's
// variables are a proxy's.
bool is_pmi_from_slurm(const Variables& variables) {
  return variables.text("MPI_LOCALNRANKS").empty() &&
         variables.text("SLURM_PROCID") == variables.text("PMI_RANK") &&
         variables.text("SLURM_STEP_NUM_TASKS") == variables.text("PMI_SIZE");
}

// What the launcher tells of the job.
struct Launch {
  // Empty if nothing tells it from another.
  std::string job;
  std::string first_machine;
};

std::string own_host(const Variables& variables) {
  // The name by which mpiexec knows this machine.
  std::string known = variables.text("MPIR_CVAR_CH3_INTERFACE_HOSTNAME");
  if (!known.empty() && known != "localhost") return known;
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// MPICH's variables name neither the job nor rank 0's machine.
Launch ask_mpiexec(int rank, bool is_local, double timeout_seconds, const Variables& variables) {
  const int socket = variables.number("PMI_FD", 0, INT_MAX).value_or(-1);
  ucred proxy{};
  socklen_t size = sizeof proxy;
  const bool is_open = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &proxy, &size) == 0;
  // One proxy starts all the ranks of a machine. Asking it would work only once in a launch.
  if (is_local && (proxy.pid > 0 || !is_open))
    return {fmt::format("proxy {}", is_open ? proxy.pid : getppid())};
  if (!is_open) return {};
  std::random_device random;
  const std::string word = broadcast_through_pmi(
      socket, rank, fmt::format("{:08x}{:08x}@{}", random(), random(), own_host(variables)),
      timeout_seconds);
  return {word, word.substr(word.find('@') + 1)};
}

Launch launch_under(const Launcher& launcher, int rank, bool is_local, const RankFlags& flags,
                    const Variables& variables) {
  Launch launch{variables.text(launcher.job[0])};
  if (const std::string more = variables.text(launcher.job[1]); !more.empty())
    launch.job += " " + more;
  if (launcher.name == "srun")
    launch.first_machine = first_host(variables.text("SLURM_STEP_NODELIST"));
  if (launcher.name == "mpiexec" && !(flags.port && (flags.server || is_local))) {
    Launch asked = ask_mpiexec(rank, is_local, flags.timeout_seconds, variables);
    if (!asked.job.empty()) launch = std::move(asked);
  }
  if (std::string master = variables.text("MASTER_ADDR"); !master.empty())
    launch.first_machine = std::move(master);
  return launch;
}

std::vector<int> ports_under(const std::string& job, const Variables& variables) {
  if (const std::optional<int> port = variables.number("TANDEM_PORT", 1, kMostPort)) return {*port};
  // Jobs that cannot be told apart must fail on one port, and not mix their ranks on two.
  std::vector<int> ports(job.empty() ? 1 : kPortsToTry);
  uLong hash = 0;
  for (int& port : ports) {
    hash = crc32_z(hash, reinterpret_cast<const Bytef*>(job.data()), job.size());
    port = kFirstDerivedPort + static_cast<int>(hash % kDerivedPorts);
  }
  return ports;
}

Placement placement_under(const Launcher& launcher, int ranks, const RankFlags& flags,
                          const Variables& variables) {
  const int rank = *variables.number(launcher.rank, 0, ranks - 1);
  if (flags.count.value_or(ranks) != ranks)
    fail("-n says {} ranks, but {} has started {}", *flags.count, launcher.name, ranks);
  if (flags.rank.value_or(rank) != rank)
    fail("--device says rank {}, but {} made this rank {}", *flags.rank, launcher.name, rank);
  const bool is_local = variables.text(launcher.local_ranks) == std::to_string(ranks);
  const auto [job, first_machine] = launch_under(launcher, rank, is_local, flags, variables);
  if (!flags.server && !is_local && first_machine.empty())
    fail("{} has started ranks on several machines: give rank 0's with --server", launcher.name);
  const bool is_own_launch = &launcher == kLaunchers.data();
  return {.rank = rank,
          .ranks = ranks,
          .local_rank = variables.number(launcher.local_rank, 0, ranks - 1).value_or(rank),
          .server = flags.server.value_or(is_local ? kLoopback : first_machine),
          .spans_machines = !flags.server && !is_local,
          .ports = flags.port ? std::vector{*flags.port} : ports_under(job, variables),
          .listener = is_own_launch && rank == 0
                          ? variables.number("TANDEM_LISTENER", 0, 1 << 30).value_or(-1)
                          : -1,
          .token = job,
          .is_own_launch = is_own_launch};
}

std::optional<Placement> placement_by_hand(const RankFlags& flags) {
  const int rank = flags.rank.value_or(0);
  const int ranks = flags.count.value_or(1);
  if (rank >= ranks)
    fail(
        "--device: there is no rank {} among {}: ranks count from 0, and --num-gpu gives their "
        "number",
        rank, ranks);
  if (ranks == 1 || (!flags.server && !flags.port && rank == 0)) return std::nullopt;
  if (!flags.server || !flags.port) {
    fail(
        "a rank that is started by hand needs both --server and --port. With neither, and no rank "
        "as --device, -n "
        "starts all the ranks here");
  }
  return Placement{.rank = rank,
                   .ranks = ranks,
                   .local_rank = rank,
                   .server = *flags.server,
                   .ports = {*flags.port}};
}

}  // namespace

std::optional<Placement> find_placement(const RankFlags& flags, const Environment& environment) {
  const Variables variables(environment);
  std::optional<Placement> placement;
  for (const Launcher& launcher : kLaunchers) {
    if (placement || variables.text(launcher.rank).empty()) continue;
    if (launcher.name == "mpiexec" && is_pmi_from_slurm(variables)) continue;
    const int ranks = variables.number(launcher.ranks, 1, kMostRanks).value_or(0);
    if (ranks == 1) break;
    if (ranks > 1) placement = placement_under(launcher, ranks, flags, variables);
  }
  if (!placement && !variables.text("PMI_PORT").empty() && !variables.text("PMI_ID").empty() &&
      !flags.server)
    fail("mpiexec -pmi-port does not say how many ranks there are: leave that option out");
  if (!placement) placement = placement_by_hand(flags);
  if (!placement) return std::nullopt;
  placement->token += " " + variables.text("TANDEM_JOB_TOKEN");
  placement->timeout_seconds = flags.timeout_seconds;
  return placement;
}

std::string first_host(std::string_view list) {
  std::string host;
  while (!list.empty() && list[0] != ',') {
    const size_t end = std::min(list.find_first_of("[,", 1), list.size());
    if (list[0] != '[') {
      host += list.substr(0, end);
      list.remove_prefix(end);
      continue;
    }
    host += list.substr(1, list.find_first_of("-,]") - 1);
    list.remove_prefix(std::min(list.find(']'), list.size() - 1) + 1);
  }
  return host;
}

}  // namespace tandem
