#pragma once

namespace tandem {

// The first Ctrl-C or SIGTERM requests an interrupt, and a second ends the process.
void handle_signals();

}  // namespace tandem
