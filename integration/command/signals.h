#pragma once

#include <tandem/session.h>

namespace tandem::command {

// The first Ctrl-C or SIGTERM cancels the session, and a second ends the process.
void cancel_on_signals(const Session& session);

// A write to a closed pipe, or past the limit of a file's size, then fails as on a full disk.
void ignore_broken_outputs();

}  // namespace tandem::command
