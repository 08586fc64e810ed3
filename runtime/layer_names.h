#pragma once

#include <string>
#include <string_view>

namespace tandem {

// A layer's name with dots between its parts, as PyTorch names modules. The older exporter's
// "/layer1/layer1.0/conv1/Conv" is "layer1.0.conv1". A name with no slash stays as it is.
std::string module_path(std::string_view layer);

}  // namespace tandem
