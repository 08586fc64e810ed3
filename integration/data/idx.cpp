// MNIST's IDX files: a type, a rank and big-endian sizes, then the elements.
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "integration/data/formats.h"
#include "integration/data/stored_images.h"
#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr uint8_t kUnsignedByte = 0x08;
constexpr int64_t kChunkBytes = 1 << 20;

// zlib passes a file that is not gzipped through unchanged.
class IdxFile {
 public:
  explicit IdxFile(const fs::path& path) : path_(path.string()) {
    std::error_code ignored;
    if (fs::is_other(path, ignored)) fail("cannot read {}: it is not a regular file", path_);
    file_.reset(gzopen(path_.c_str(), "rbe"));
    if (!file_) fail("cannot read {}: {}", path_, std::strerror(errno));

    std::array<uint8_t, 4> word{};
    read_exactly(word);
    if (word[0] != 0 || word[1] != 0) fail("{} is not an IDX file, gzipped or plain", path_);
    if (word[2] != kUnsignedByte) {
      fail("{} has the element type {:#04x}, but must hold unsigned bytes (0x08)", path_, word[2]);
    }
    shape_.resize(word[3]);
    for (int64_t& size : shape_) {
      read_exactly(word);
      for (const uint8_t byte : word) size = size << 8 | byte;
      if (size == 0) fail("{} is empty: one of its sizes is 0", path_);
    }
  }

  const Shape& shape() const { return shape_; }

  std::vector<uint8_t> read_elements() {
    double claimed = 1;
    for (const int64_t size : shape_) claimed *= static_cast<double>(size);
    require_room_for_images(path_, claimed);
    const auto count = static_cast<int64_t>(claimed);

    // Growing by chunks touches only as much memory as the file really fills.
    std::vector<uint8_t> elements;
    elements.reserve(count);
    for (int64_t done = 0; done < count; done += kChunkBytes) {
      elements.resize(std::min(done + kChunkBytes, count));
      read_exactly(std::span(elements).subspan(done));
    }
    // Reading to the end also makes zlib test the checksum.
    if (std::array<uint8_t, 1> extra{}; read(extra) != 0) {
      fail("{} has more data than its shape {} needs", path_, format_shape(shape_));
    }
    return elements;
  }

 private:
  size_t read(std::span<uint8_t> out) {
    const int count = gzread(file_.get(), out.data(), out.size());
    int status = Z_OK;
    const char* message = gzerror(file_.get(), &status);
    if (status == Z_BUF_ERROR) fail_cut_off();
    // zlib's message starts with the path.
    if (status != Z_OK) fail("cannot read {}", message);
    return count;
  }
  void read_exactly(std::span<uint8_t> out) {
    if (read(out) != out.size()) fail_cut_off();
  }
  [[noreturn]] void fail_cut_off() const { fail("{} is cut off. Fetch it again", path_); }

  struct Close {
    void operator()(gzFile file) const { gzclose(file); }
  };
  std::string path_;
  std::unique_ptr<gzFile_s, Close> file_;
  Shape shape_;
};

// The same for "train-images.idx3-ubyte" and "TRAIN_images_idx3_ubyte.gz".
std::string plain_name(const std::string& file) {
  std::string name = lower_case(file);
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  std::ranges::replace(name, '.', '-');
  std::ranges::replace(name, '_', '-');
  return name;
}

bool is_idx_name(const std::string& plain) {
  return plain.ends_with("-ubyte") || plain.ends_with("-idx") || plain.ends_with("-idx1") ||
         plain.ends_with("-idx3");
}

enum class Part : uint8_t { kTraining, kValidation, kTest };

Part part_named(const std::string& name) {
  const auto mentions = [&](std::string_view word) { return name.find(word) != name.npos; };
  if (mentions("train")) return Part::kTraining;
  if (mentions("t10k") || mentions("test")) return Part::kTest;
  return mentions("val") ? Part::kValidation : Part::kTraining;
}

// Empty if there is none. `content` is "image" or "label".
fs::path find_file(const Listing& folder, Part part, std::string_view content) {
  std::string found;
  for (const std::string& file : folder.files) {
    const std::string name = plain_name(file);
    if (!is_idx_name(name) || name.find(content) == name.npos || part_named(name) != part) continue;
    if (!found.empty() && plain_name(found) != name) {
      fail("{} holds both {} and {}. Give each dataset its own folder", folder.path.string(), found,
           file);
    }
    // torchvision keeps each archive beside its contents, which are quicker to read.
    if (found.empty() || file.size() < found.size()) found = file;
  }
  return found.empty() ? fs::path() : folder.path / found;
}

std::optional<StoredImages> read_part(const Listing& folder, Part part) {
  const fs::path image_path = find_file(folder, part, "image");
  const fs::path label_path = find_file(folder, part, "label");
  if (image_path.empty() && label_path.empty()) return std::nullopt;
  if (label_path.empty()) fail("{} has no file of labels beside it", image_path.string());
  if (image_path.empty()) fail("{} has no file of images beside it", label_path.string());

  IdxFile images(image_path);
  Shape shape = images.shape();
  if (shape.size() == 3) shape.push_back(1);
  if (shape.size() != 4 || (shape[3] != 1 && shape[3] != 3)) {
    fail("{} has the shape {}, but images must be [N,H,W] or [N,H,W,3]", image_path.string(),
         format_shape(images.shape()));
  }
  IdxFile labels(label_path);
  if (labels.shape() != Shape{shape[0]}) {
    fail("{} has the shape {}, but {} holds {} images", label_path.string(),
         format_shape(labels.shape()), image_path.string(), shape[0]);
  }
  return StoredImages{.size = {shape[1], shape[2]},
                      .channels = shape[3],
                      .pixels = images.read_elements(),
                      .labels = labels.read_elements(),
                      .label_files = {{0, label_path}}};
}

}  // namespace

bool holds_idx(const Listing& folder) {
  return std::ranges::any_of(folder.files, is_idx_name, plain_name);
}

Dataset open_idx(const Listing& folder, const DataRequest& request) {
  std::optional<StoredImages> train = read_part(folder, Part::kTraining);
  // Validation data needs no training part, since its normalisation comes from elsewhere.
  for (const Part part : {Part::kValidation, Part::kTest}) {
    if (!train && request.normalizer) train = read_part(folder, part);
  }
  if (!train) {
    fail(
        "{} holds IDX files, but none to train on. Name them as train-images-idx3-ubyte and "
        "train-labels-idx1-ubyte",
        folder.path.string());
  }
  std::optional<StoredImages> validation = read_part(folder, Part::kValidation);
  const bool lacks_validation = !validation;
  if (lacks_validation) validation = read_part(folder, Part::kTest);
  if (validation && validation->size != train->size) {
    fail("{} holds training images of {}x{}, but test images of {}x{}", folder.path.string(),
         train->size.height, train->size.width, validation->size.height, validation->size.width);
  }
  const int largest_label = std::max<int>(std::ranges::max(train->labels),
                                          validation ? std::ranges::max(validation->labels) : 0);
  train->may_mirror = request.mirrors_idx;
  Dataset data = make_stored_dataset("IDX", largest_label + 1, std::move(*train),
                                     std::move(validation), request);
  data.validates_on_test = lacks_validation && data.validation;
  return data;
}

}  // namespace tandem
