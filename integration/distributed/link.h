#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/descriptor.h"

namespace tandem {

struct Message {
  enum class Kind : uint8_t {
    kHello,
    kWelcome,
    kRefusal,
    kShare,
    kBeat,
    kFailure,
    kBye,
    kGreeting
  };
  Kind kind;
  std::string body;
};

// Messages over one TCP connection between rank 0 and another.
class Link {
 public:
  static constexpr size_t kMostBodyBytes = 1 << 20;

  explicit Link(FileDescriptor socket);

  // It closes when the other end has gone, does not read, or sends what is not a message.
  bool is_open() const { return static_cast<bool>(socket_); }
  int descriptor() const { return socket_.get(); }

  void send(Message::Kind kind, std::string_view body = {});
  // Never waits. Messages that came before the link closed are still given.
  std::optional<Message> receive();

 private:
  std::optional<Message> take_message();

  FileDescriptor socket_;
  std::string unread_;
};

// Returns as soon as one of them may be read. Negative ones are ignored.
void wait_for_input(const std::vector<int>& descriptors, double seconds);

// Any texts as one, and back. `unpack_texts` gives as many as are whole.
std::string pack_texts(const std::vector<std::string>& texts);
std::vector<std::string> unpack_texts(std::string_view packed);

}  // namespace tandem
