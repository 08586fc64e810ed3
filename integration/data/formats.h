// The readers of folders that `open_dataset` chooses from. They throw InputError.
#pragma once

#include "integration/data/dataset.h"
#include "integration/data/listing.h"

namespace tandem {

bool holds_cifar(const Listing& folder);
Dataset open_cifar(const Listing& folder, const DataRequest& request);

bool holds_idx(const Listing& folder);
Dataset open_idx(const Listing& folder, const DataRequest& request);

// Whether the folder only wraps another, as an unpacked archive often does.
bool wraps_one_folder(const Listing& folder);
Dataset open_image_folders(const Listing& folder, const DataRequest& request);

}  // namespace tandem
