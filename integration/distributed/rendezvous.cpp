#include "integration/distributed/rendezvous.h"

#include <fmt/ranges.h>
#include <sys/socket.h>
#include <zlib.h>

#include <charconv>
#include <deque>

#include "integration/distributed/sockets.h"
#include "runtime/error.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

using enum Message::Kind;

constexpr double kPollSeconds = 0.05;
// Beyond the ranks that are missing. The oldest makes room, and a real rank then calls again.
constexpr size_t kMostStrangers = 64;

constexpr double kSecondsToGreet = 1;

// Where rank 0 has a choice of ports, it speaks first. A rank thus passes over those of other jobs
// and other programs, and sends them nothing.
bool needs_greeting(const Placement& placement) { return placement.ports.size() > 1; }

std::string greeting_of(const Placement& placement) {
  const std::string& token = placement.token;
  return std::to_string(crc32_z(0, reinterpret_cast<const Bytef*>(token.data()), token.size()));
}

class Reception {
 public:
  explicit Reception(const Placement& placement)
      : placement_(placement),
        listener_(placement.listener >= 0
                      ? FileDescriptor(placement.listener)
                      : listen_on(placement.server, placement.ports, placement.spans_machines)) {}

  std::map<int, Link> run() && {
    for (const Stopwatch clock; joined_.size() + 1 < placement_.ranks;) {
      throw_if_interrupted();
      if (clock.seconds() > placement_.timeout_seconds) give_up();
      std::vector<int> descriptors{listener_.get()};
      for (const Link& link : strangers_) descriptors.push_back(link.descriptor());
      wait_for_input(descriptors, kPollSeconds);
      // One that has left may be started again.
      std::erase_if(joined_, [](auto& entry) {
        return const_cast<Link&>(entry.second).receive() || !entry.second.is_open();
      });
      if (FileDescriptor caller(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)); caller) {
        Link& link = strangers_.emplace_back(std::move(caller));
        if (needs_greeting(placement_)) link.send(kGreeting, greeting_of(placement_));
      }
      if (strangers_.size() > kMostStrangers + placement_.ranks - joined_.size())
        strangers_.pop_front();
      for (size_t left = strangers_.size(); left > 0; --left) hear_first_stranger();
    }
    listener_ = FileDescriptor();
    for (auto& [rank, link] : joined_) link.send(kWelcome);
    return std::move(joined_);
  }

 private:
  void hear_first_stranger() {
    Link link = std::move(strangers_.front());
    strangers_.pop_front();
    const std::optional<Message> message = link.receive();
    if (!message && link.is_open()) return strangers_.push_back(std::move(link));
    const std::vector<std::string> words = message && message->kind == kHello
                                               ? unpack_texts(message->body)
                                               : std::vector<std::string>();
    if (words.size() != 3) return;
    int rank = -1;
    std::from_chars(words[2].data(), words[2].data() + words[2].size(), rank);
    const std::string objection = objection_to(words[0], words[1], rank);
    if (objection.empty()) {
      joined_.emplace(rank, std::move(link));
      return;
    }
    link.send(kRefusal, objection);
    if (objection != last_objection_) warn("a caller was turned away: " + objection);
    last_objection_ = objection;
  }

  std::string objection_to(const std::string& token, const std::string& ranks, int rank) const {
    if (token != placement_.token)
      return "it belongs to another job: TANDEM_JOB_TOKEN or the launcher differs";
    if (ranks != std::to_string(placement_.ranks)) {
      return fmt::format("--num-gpu is {:?} for it, and {} for rank 0", ranks.substr(0, 9),
                         placement_.ranks);
    }
    if (rank < 1 || rank >= placement_.ranks || joined_.contains(rank))
      return fmt::format("rank {} is taken", rank);
    return {};
  }

  [[noreturn]] void give_up() {
    std::vector<int> missing;
    for (int rank = 1; rank < placement_.ranks; ++rank) {
      if (!joined_.contains(rank)) missing.push_back(rank);
    }
    const std::string message = fmt::format("rank {} did not join within {:g} s (--timeout)",
                                            fmt::join(missing, ", "), placement_.timeout_seconds);
    for (auto& [rank, link] : joined_) link.send(kFailure, message);
    throw Error(message);
  }

  const Placement& placement_;
  FileDescriptor listener_;
  std::deque<Link> strangers_;
  std::map<int, Link> joined_;
  std::string last_objection_;
};

// Closed if rank 0 is not there yet.
Link find_rank_0(const Placement& placement, std::string& why_not) {
  for (const int port : placement.ports) {
    Link link(try_to_connect(placement.server, port, why_not));
    if (!needs_greeting(placement)) return link;
    for (const Stopwatch clock; link.is_open() && clock.seconds() < kSecondsToGreet;) {
      throw_if_interrupted();
      wait_for_input({link.descriptor()}, kPollSeconds);
      const std::optional<Message> greeting = link.receive();
      if (!greeting) continue;
      if (greeting->kind == kGreeting && greeting->body == greeting_of(placement)) return link;
      break;
    }
  }
  return Link(FileDescriptor());
}

Link call_rank_0(const Placement& placement) {
  Link link{FileDescriptor()};
  std::string why_not;
  // Once it has answered, rank 0 keeps the time, since it knows who is missing.
  for (Stopwatch clock; clock.seconds() < placement.timeout_seconds + (link.is_open() ? 1 : 0);) {
    throw_if_interrupted();
    if (!link.is_open()) {
      link = find_rank_0(placement, why_not);
      link.send(kHello, pack_texts({placement.token, std::to_string(placement.ranks),
                                    std::to_string(placement.rank)}));
      if (link.is_open()) why_not = "it answered, but not all the ranks came";
    }
    wait_for_input({link.descriptor()}, kPollSeconds);
    const std::optional<Message> answer = link.receive();
    if (!answer) continue;
    if (answer->kind == kWelcome) return link;
    if (answer->kind == kRefusal)
      fail("rank 0 turned rank {} away: {}", placement.rank, answer->body);
    if (answer->kind == kFailure) throw Error(answer->body);
    link = Link(FileDescriptor());
  }
  fail<Error>("rank {} could not join rank 0 on {} port {} within {:g} s (--timeout): {}",
              placement.rank, placement.server, fmt::join(placement.ports, ", "),
              placement.timeout_seconds, why_not);
}

}  // namespace

std::map<int, Link> meet_other_ranks(const Placement& placement) {
  if (placement.rank == 0) return Reception(placement).run();
  std::map<int, Link> links;
  links.emplace(0, call_rank_0(placement));
  return links;
}

}  // namespace tandem
