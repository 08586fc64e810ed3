#pragma once

#include <string>
#include <vector>

#include "runtime/descriptor.h"

namespace tandem {

// On the first of the ports that is free, where 0 takes any, and on the address that `server`
// names. If other machines must reach it by that name, and here the name is loopback or no address
// of this machine's, it is on all addresses. Throws InputError.
FileDescriptor listen_on(const std::string& server, const std::vector<int>& ports,
                         bool spans_machines = false);
int port_of(const FileDescriptor& socket);

// Empty, with the reason in `why_not`, if no one answers within a second or two.
FileDescriptor try_to_connect(const std::string& server, int port, std::string& why_not);

}  // namespace tandem
