#include "integration/distributed/sockets.h"

#include <fmt/ranges.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <memory>

#include "runtime/error.h"

namespace tandem {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve(const std::string& server, int port, std::string& why_not) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(server.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (error == EAI_NONAME) fail("--server {:?}: {}", server, gai_strerror(error));
  if (error != 0) why_not = gai_strerror(error);
  return {found, freeaddrinfo};
}

FileDescriptor socket_for(const addrinfo& address, int flags) {
  FileDescriptor made(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  // The next job may take the port as soon as this one has ended.
  const int yes = 1;
  setsockopt(made.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  return made;
}

// Empty on failure, with the cause in `errno`.
FileDescriptor listen_at(const addrinfo& address) {
  FileDescriptor listener = socket_for(address, SOCK_NONBLOCK);
  const bool listens = bind(listener.get(), address.ai_addr, address.ai_addrlen) == 0 &&
                       listen(listener.get(), SOMAXCONN) == 0;
  return listens ? std::move(listener) : FileDescriptor();
}

std::string numeric_host(const addrinfo& address) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(address.ai_addr, address.ai_addrlen, host.data(), host.size(), nullptr, 0,
              NI_NUMERICHOST);
  return host.data();
}

// Debian gives a machine's own name the address 127.0.1.1, which other machines know better.
bool is_loopback_only_here(const std::string& server, const addrinfo& address) {
  const std::string host = numeric_host(address);
  return (host.starts_with("127.") || host == "::1") && server != host && server != "localhost";
}

FileDescriptor listen_everywhere(int port) {
  std::string ignored;
  // The first takes IPv4 too, where the machine has IPv6.
  FileDescriptor listener = listen_at(*resolve("::", port, ignored));
  if (listener || errno == EADDRINUSE) return listener;
  return listen_at(*resolve("0.0.0.0", port, ignored));
}

FileDescriptor try_to_listen(const std::string& server, int port, bool spans_machines,
                             std::string& why_not) {
  const Addresses addresses = resolve(server, port, why_not);
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    if (spans_machines && is_loopback_only_here(server, *address)) continue;
    if (FileDescriptor listener = listen_at(*address)) return listener;
    const int error = errno;
    why_not = std::strerror(error);
    // On another of the name's addresses, the ranks might reach whoever holds this one.
    if (error == EADDRINUSE) return FileDescriptor();
  }
  if (!spans_machines) return FileDescriptor();
  FileDescriptor listener = listen_everywhere(port);
  if (!listener) why_not = std::strerror(errno);
  return listener;
}

}  // namespace

FileDescriptor listen_on(const std::string& server, const std::vector<int>& ports,
                         bool spans_machines) {
  std::string why_not;
  for (const int port : ports) {
    if (FileDescriptor listener = try_to_listen(server, port, spans_machines, why_not))
      return listener;
  }
  fail(
      "rank 0 cannot listen on {} port {}: {}. Give it an address of its own machine with "
      "--server, and a free --port",
      server, fmt::join(ports, ", "), why_not);
}

int port_of(const FileDescriptor& socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  std::array<char, NI_MAXSERV> port{};
  auto* plain = reinterpret_cast<sockaddr*>(&address);
  TANDEM_CHECK(getsockname(socket.get(), plain, &size) == 0 &&
               getnameinfo(plain, size, nullptr, 0, port.data(), port.size(), NI_NUMERICSERV) == 0);
  return std::stoi(port.data());
}

FileDescriptor try_to_connect(const std::string& server, int port, std::string& why_not) {
  const Addresses addresses = resolve(server, port, why_not);
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    FileDescriptor connection = socket_for(*address, 0);
    // On Linux it limits `connect` too.
    const timeval patience{.tv_sec = 2};
    setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (connect(connection.get(), address->ai_addr, address->ai_addrlen) == 0) return connection;
    why_not = std::strerror(errno == EINPROGRESS ? ETIMEDOUT : errno);
  }
  return FileDescriptor();
}

}  // namespace tandem
