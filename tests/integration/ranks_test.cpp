#include <rapidcheck.h>
#include <sys/socket.h>

#include <future>

#include "integration/distributed/link.h"
#include "integration/distributed/placement.h"
#include "integration/distributed/rendezvous.h"
#include "integration/distributed/sockets.h"
#include "integration/distributed/stall_watch.h"
#include "tests/support/errors.h"

namespace tandem {
namespace {

using testing::HasSubstr;
using Variables = std::map<std::string, std::string>;

std::optional<Placement> place(const Variables& variables, const RankFlags& flags = {}) {
  return find_placement(flags, [&](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  });
}

std::string where(const Variables& variables, const RankFlags& flags = {}) {
  const Placement found = place(variables, flags).value();
  return testing::PrintToString(std::tuple(found.rank, found.ranks, found.local_rank)) +
         found.server;
}

TEST(Placement, ReadsEachLaunchersVariables) {
  const Variables torchrun{{"RANK", "5"},           {"WORLD_SIZE", "8"},
                           {"LOCAL_RANK", "1"},     {"LOCAL_WORLD_SIZE", "4"},
                           {"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}};
  Variables srun{{"SLURM_PROCID", "2"},
                 {"SLURM_STEP_NUM_TASKS", "4"},
                 {"SLURM_LOCALID", "0"},
                 {"SLURM_STEP_TASKS_PER_NODE", "2(x2)"},
                 {"SLURM_STEP_NODELIST", "gpu[03-04]"}};
  EXPECT_EQ(where(torchrun), "(5, 8, 1)head");
  EXPECT_THAT(place(torchrun)->ports, testing::Not(testing::Contains(29501)));
  EXPECT_EQ(where(srun), "(2, 4, 0)gpu03");
  EXPECT_EQ(where({{"OMPI_COMM_WORLD_RANK", "1"},
                   {"OMPI_COMM_WORLD_SIZE", "2"},
                   {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}}),
            "(1, 2, 1)127.0.0.1");
  EXPECT_EQ(where({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}, {.server = "head"}), "(1, 2, 1)head");
  srun.insert(torchrun.begin(), torchrun.end());
  EXPECT_EQ(where(srun), "(5, 8, 1)head");
}

TEST(Placement, TellsSlurmsPmiFromThatOfMpiexec) {
  Variables srun{{"PMI_RANK", "3"},
                 {"PMI_SIZE", "4"},
                 {"PMI_JOBID", "7.0"},
                 {"SLURM_JOB_ID", "7"},
                 {"SLURM_STEP_ID", "0"},
                 {"SLURM_PROCID", "3"},
                 {"SLURM_STEP_NUM_TASKS", "4"},
                 {"SLURM_LOCALID", "1"},
                 {"SLURM_STEP_TASKS_PER_NODE", "2(x2)"},
                 {"SLURM_STEP_NODELIST", "gpu[03-04]"}};
  EXPECT_EQ(where(srun), "(3, 4, 1)gpu03");
  const Placement first = place(srun).value();
  srun["SLURM_STEP_ID"] = "1";
  EXPECT_NE(place(srun)->token, first.token);
  EXPECT_NE(place(srun)->ports, first.ports);
  srun.insert({{"MPI_LOCALNRANKS", "4"}, {"MPI_LOCALRANKID", "3"}});
  EXPECT_EQ(where(srun), "(3, 4, 3)127.0.0.1");
}

Placement rank_of(const std::string& job, int rank, const std::vector<int>& ports) {
  return {.rank = rank,
          .ranks = 2,
          .server = "127.0.0.1",
          .ports = ports,
          .token = job,
          .timeout_seconds = 30};
}

TEST(Rendezvous, PassesOverThePortsOfOtherJobsAndPrograms) {
  std::array<FileDescriptor, 3> held;
  std::vector<int> ports;
  ports.reserve(held.size());
  for (FileDescriptor& socket : held)
    ports.push_back(port_of(socket = listen_on("127.0.0.1", {0})));
  held[1] = FileDescriptor();
  held[2] = FileDescriptor();
  const auto meet = [&](const std::string& job, int rank) {
    return std::async(std::launch::async, meet_other_ranks, rank_of(job, rank, ports));
  };
  std::array hosts{meet("a", 0), meet("b", 0)};
  std::array callers{meet("b", 1), meet("a", 1)};
  for (const int job : {0, 1}) {
    std::map<int, Link> host = hosts.at(job).get();
    std::map<int, Link> caller = callers.at(1 - job).get();
    host.at(1).send(Message::Kind::kShare, std::to_string(job));
    wait_for_input({caller.at(0).descriptor()}, 10);
    EXPECT_EQ(caller.at(0).receive().value().body, std::to_string(job));
  }
  const FileDescriptor visit(accept(held[0].get(), nullptr, nullptr));
  char sent = 0;
  EXPECT_EQ(read(visit.get(), &sent, 1), 0);
}

TEST(Placement, ABatchScriptOrOneTaskIsNoJob) {
  EXPECT_FALSE(place({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}, {.count = 8}));
  EXPECT_FALSE(place({{"RANK", "0"}, {"WORLD_SIZE", "1"}}, {.count = 2}));
}

TEST(Placement, NamesWhatDoesNotFit) {
  const Variables mpirun{{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "4"}};
  EXPECT_THAT([&] { place(mpirun); }, FailsWith("--server"));
  EXPECT_THAT([&] { place(mpirun, {.count = 2}); }, FailsWith("-n says 2", "started 4"));
  EXPECT_THAT([&] { place({{"RANK", "x"}, {"WORLD_SIZE", "2"}}); }, FailsWith("RANK"));
  EXPECT_THAT([&] { place({{"PMI_PORT", "head:1"}, {"PMI_ID", "0"}}); }, FailsWith("-pmi-port"));
  EXPECT_THAT([&] { place({}, {.count = 2, .rank = 1}); }, FailsWith("--server and --port"));
}

TEST(Placement, FindsTheFirstHostOfASlurmList) {
  EXPECT_EQ(first_host("a,b"), "a");
  EXPECT_EQ(first_host("gpu[09,11-12],cpu1"), "gpu09");
  EXPECT_EQ(first_host("r[1-2]n[007-009]-ib"), "r1n007-ib");
  EXPECT_EQ(first_host("n[3"), "n3");
}

TEST(Link, CarriesAnyTextsAndClosesAtAnythingElse) {
  EXPECT_TRUE(rc::check([](const std::vector<std::string>& texts, const std::string& noise) {
    std::array<int, 2> ends{};
    RC_ASSERT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
    Link sender{FileDescriptor(ends[0])};
    Link receiver{FileDescriptor(ends[1])};
    sender.send(Message::Kind::kShare, pack_texts(texts));
    const std::string stray = "GET /" + noise;
    RC_ASSERT(write(ends[0], stray.data(), stray.size()) > 0);
    RC_ASSERT(unpack_texts(receiver.receive().value().body) == texts);
    RC_ASSERT(!receiver.receive() && !receiver.is_open());
  }));
}

// Eleven seconds of heartbeats against a time-out of ten.
StallWatch watch(const std::vector<Beat>& beats, int busy_rank = -1, int seconds = 11) {
  StallWatch stalls(10);
  for (int second = 0; second <= seconds; ++second) {
    stalls.let_pass(1);
    for (int rank = 0; rank < beats.size(); ++rank)
      stalls.heard(rank, rank == busy_rank ? Beat{1U + second} : beats[rank]);
  }
  return stalls;
}

TEST(StallWatch, NamesTheRankThatTheOthersWaitFor) {
  const Beat waits{.is_waiting = true};
  EXPECT_THAT(watch({waits, waits, {}}).stuck_ranks(), HasSubstr("rank 2 has stalled"));
  EXPECT_EQ(watch({waits, waits, {}}, -1, 9).stuck_ranks(), "");
  EXPECT_EQ(watch({{}, waits, waits}, /*busy_rank=*/0).stuck_ranks(), "");
  EXPECT_EQ(watch({{}, {}}).stuck_ranks(), "");
  EXPECT_THAT(watch({waits, waits}, -1, 13).stuck_ranks(), HasSubstr("every rank"));
  StallWatch silent = watch({{}, {}});
  EXPECT_EQ(silent.silent_rank(), "");
  silent.let_pass(11);
  silent.heard(0, {});
  EXPECT_THAT(silent.silent_rank(), HasSubstr("rank 1 has stalled"));
}

}  // namespace
}  // namespace tandem
