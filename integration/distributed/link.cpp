#include "integration/distributed/link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "runtime/error.h"

namespace tandem {
namespace {

// Then come the kind, and the body as `pack_texts` writes it.
constexpr std::string_view kMagic = "Tandem1";

void append_text(std::string& packed, std::string_view text) {
  const auto size = static_cast<uint32_t>(text.size());
  packed.append(reinterpret_cast<const char*>(&size), sizeof size).append(text);
}

// Of the text that starts there. Empty if too few bytes are left to tell.
std::optional<uint32_t> size_at(std::string_view packed) {
  uint32_t size = 0;
  if (packed.size() < sizeof size) return std::nullopt;
  std::memcpy(&size, packed.data(), sizeof size);
  return size;
}

}  // namespace

Link::Link(FileDescriptor socket) : socket_(std::move(socket)) {
  const int yes = 1;
  const timeval patience{.tv_sec = 5};
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
}

void Link::send(Message::Kind kind, std::string_view body) {
  TANDEM_CHECK(body.size() <= kMostBodyBytes);
  std::string frame(kMagic);
  frame += static_cast<char>(kind);
  append_text(frame, body);
  for (std::string_view rest = frame; is_open() && !rest.empty();) {
    const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    // `receive` then finds the end, after what has arrived already.
    if (sent < 0) return static_cast<void>(shutdown(socket_.get(), SHUT_RDWR));
    rest.remove_prefix(sent);
  }
}

std::optional<Message> Link::take_message() {
  const std::string_view bytes = unread_;
  const size_t head = kMagic.size() + 1;
  const std::optional<uint32_t> size = size_at(bytes.substr(std::min(head, bytes.size())));
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size())) || size > kMostBodyBytes) {
    socket_ = FileDescriptor();
    unread_.clear();
    return std::nullopt;
  }
  if (!size || bytes.size() < head + sizeof *size + *size) return std::nullopt;
  Message message{static_cast<Message::Kind>(bytes[head - 1]),
                  std::string(bytes.substr(head + sizeof *size, *size))};
  unread_.erase(0, head + sizeof *size + *size);
  return message;
}

std::optional<Message> Link::receive() {
  while (true) {
    if (std::optional<Message> message = take_message(); message || !is_open()) return message;
    std::array<char, 16384> buffer{};
    const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
    if (count > 0) {
      unread_.append(buffer.data(), count);
    } else {
      socket_ = FileDescriptor();
    }
  }
}

void wait_for_input(const std::vector<int>& descriptors, double seconds) {
  std::vector<pollfd> requests;
  requests.reserve(descriptors.size());
  for (const int descriptor : descriptors) requests.push_back({.fd = descriptor, .events = POLLIN});
  poll(requests.data(), requests.size(), static_cast<int>(1000 * seconds));
}

std::string pack_texts(const std::vector<std::string>& texts) {
  std::string packed;
  for (const std::string& text : texts) append_text(packed, text);
  return packed;
}

std::vector<std::string> unpack_texts(std::string_view packed) {
  std::vector<std::string> texts;
  while (const std::optional<uint32_t> size = size_at(packed)) {
    packed.remove_prefix(sizeof *size);
    if (packed.size() < *size) break;
    texts.emplace_back(packed.substr(0, *size));
    packed.remove_prefix(*size);
  }
  return texts;
}

}  // namespace tandem
