#pragma once

namespace tandem {

// The seconds since this program was started.
double process_age();

}  // namespace tandem
