#include "integration/distributed/pmi.h"

#include <sys/socket.h>

#include <cerrno>
#include <sstream>

#include "integration/distributed/link.h"
#include "runtime/error.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

constexpr double kReplyPollSeconds = 0.05;

// A request and its answer are each one line of words such as "cmd=put".
class Conversation {
 public:
  Conversation(int socket, double timeout_seconds) : socket_(socket), timeout_(timeout_seconds) {}

  // Returns the value of the answer's word with this key.
  std::string ask(const std::string& request, std::string_view wanted = {}) const {
    const std::string line = request + "\n";
    if (send(socket_, line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line)) fail_closed();
    const std::string answer = read_line();
    std::istringstream words(answer);
    std::string value;
    for (std::string word; words >> word;) {
      const std::string key = word.substr(0, word.find('='));
      if (key == "rc" && word != "rc=0")
        fail<Error>("the launcher answered {:?} with {:?}: give --server and --port", request,
                    answer);
      if (key == wanted) value = word.substr(word.find('=') + 1);
    }
    return value;
  }

 private:
  std::string read_line() const {
    std::string line;
    while (clock_.seconds() < timeout_) {
      throw_if_interrupted();
      char letter = 0;
      const ssize_t count = recv(socket_, &letter, 1, MSG_DONTWAIT);
      if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) fail_closed();
      if (letter == '\n') return line;
      count > 0 ? line.push_back(letter) : wait_for_input({socket_}, kReplyPollSeconds);
    }
    fail<Error>("not all of the launcher's ranks came within {:g} s (--timeout)", timeout_);
  }

  [[noreturn]] static void fail_closed() {
    fail<Error>(
        "the launcher does not answer on PMI_FD, which serves one program in each launch: give "
        "--server and --port");
  }

  int socket_;
  double timeout_;
  Stopwatch clock_;
};

}  // namespace

std::string broadcast_through_pmi(int socket, int rank, const std::string& word,
                                  double timeout_seconds) {
  const Conversation launcher(socket, timeout_seconds);
  launcher.ask("cmd=init pmi_version=1 pmi_subversion=1");
  const std::string entry =
      fmt::format("kvsname={} key=tandem", launcher.ask("cmd=get_my_kvsname", "kvsname"));
  if (rank == 0) launcher.ask(fmt::format("cmd=put {} value={}", entry, word));
  launcher.ask("cmd=barrier_in");
  std::string shared = launcher.ask("cmd=get " + entry, "value");
  launcher.ask("cmd=finalize");
  return shared;
}

}  // namespace tandem
