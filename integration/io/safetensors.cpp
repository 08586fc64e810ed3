#include "integration/io/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <set>

#include "integration/io/fingerprint.h"
#include "runtime/elements.h"
#include "runtime/error.h"

namespace tandem {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

// Room for some 300,000 tensors.
constexpr uint64_t kMaxHeaderBytes = 32 << 20;
// The format itself needs three levels.
constexpr size_t kMaxNesting = 8;
constexpr std::string_view kMetadataKey = "__metadata__";

constexpr auto kTypeNames = std::to_array<std::pair<DType, std::string_view>>({
    {DType::kF32, "F32"},
    {DType::kBF16, "BF16"},
    {DType::kF16, "F16"},
    {DType::kF64, "F64"},
    {DType::kBool, "BOOL"},
    {DType::kI8, "I8"},
    {DType::kI16, "I16"},
    {DType::kI32, "I32"},
    {DType::kI64, "I64"},
    {DType::kU8, "U8"},
    {DType::kU16, "U16"},
    {DType::kU32, "U32"},
    {DType::kU64, "U64"},
});

template <class T>
T load_unaligned(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
std::string_view bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// Finds what building the JSON tree would hide, repeated keys, or choke on, deep nesting.
class HeaderScreen : public Json::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(Json::binary_t&) override { return true; }
  bool start_object(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool start_array(size_t) override { return enter(); }
  bool end_array() override { return leave(); }
  bool key(std::string& name) override {
    if (!keys_.back().insert(name).second) fail("its header lists {:?} twice", name);
    return true;
  }
  bool parse_error(size_t position, const std::string&, const Json::exception&) override {
    fail("its header is not valid JSON at byte {}", position);
  }

 private:
  bool enter() {
    if (keys_.size() == kMaxNesting) fail("its header nests deeper than {} levels", kMaxNesting);
    keys_.emplace_back();
    return true;
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

// Leaves `bytes` as the data that follows the header.
Json take_header(std::string_view& bytes) {
  if (bytes.starts_with("version https://git-lfs")) {
    fail("it is a Git LFS pointer. Run `git lfs pull` to fetch the file");
  }
  if (bytes.size() <= sizeof(uint64_t)) fail("it has only {} bytes", bytes.size());
  const auto length = load_unaligned<uint64_t>(bytes.begin());
  const bool is_archive = bytes.starts_with("PK\3\4");
  bytes.remove_prefix(sizeof length);
  if (length > kMaxHeaderBytes) {
    if (is_archive) fail("it is a zip archive, as torch.save writes. Convert it to safetensors");
    fail("its header claims {} bytes, and the limit is {}", length, format_bytes(kMaxHeaderBytes));
  }
  if (length > bytes.size()) fail("it is cut off within its header of {} bytes", length);

  const std::string_view text = bytes.substr(0, length);
  bytes.remove_prefix(length);
  HeaderScreen screen;
  Json::sax_parse(text, &screen);
  Json header = Json::parse(text);
  if (!header.is_object()) fail("its header is not a JSON object");
  return header;
}

Metadata parse_metadata(const Json& entry) {
  Metadata metadata;
  if (entry.is_null()) return metadata;
  if (!entry.is_object()) fail("its metadata is not a JSON object");
  for (const auto& [key, value] : entry.items()) {
    if (!value.is_string()) fail("its metadata {:?} is not a string", key);
    metadata.emplace(key, value.get<std::string>());
  }
  return metadata;
}

std::vector<int64_t> parse_sizes(const std::string& name, const Json& entry, const char* key) {
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() <= INT64_MAX;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    fail("tensor {:?} needs {} to be a list of whole numbers from 0 to 2^63 - 1", name, key);
  }
  return list->get<std::vector<int64_t>>();
}

int64_t element_bytes(const std::string& name, const std::string& dtype) {
  static const std::map<std::string_view, int64_t> sizes{
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1},
      {"U16", 2},  {"I16", 2}, {"F16", 2}, {"BF16", 2},    {"U32", 4},     {"I32", 4},
      {"F32", 4},  {"U64", 8}, {"I64", 8}, {"F64", 8},     {"C64", 8}};
  const auto size = sizes.find(dtype);
  if (size == sizes.end()) fail("tensor {:?} has the unknown type {:?}", name, dtype);
  return size->second;
}

StoredTensor parse_tensor(const std::string& name, const Json& entry, std::string_view data) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) fail("tensor {:?} has no dtype", name);
  StoredTensor tensor{.dtype = dtype->get<std::string>(),
                      .shape = parse_sizes(name, entry, "shape")};
  if (tensor.shape.size() > 64) fail("tensor {:?} has more than 64 axes", name);

  const int64_t each = element_bytes(name, tensor.dtype);
  int64_t bytes = each;
  for (const int64_t size : tensor.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) {
      fail("tensor {:?} is {}, whose size overflows", name, tensor);
    }
  }
  tensor.elements = bytes / each;

  const std::vector<int64_t> offsets = parse_sizes(name, entry, "data_offsets");
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
    fail("tensor {:?} is {} and takes {} bytes, which its data_offsets do not span", name, tensor,
         bytes);
  }
  if (offsets[1] > data.size()) {
    fail("it is cut off: tensor {:?} ends at byte {} of the data, which has {}", name, offsets[1],
         data.size());
  }
  tensor.bytes = data.substr(offsets[0], bytes);
  return tensor;
}

// The format gives every byte of the data to exactly one tensor.
void require_tiling(const std::map<std::string, StoredTensor>& tensors, std::string_view data) {
  std::vector<std::tuple<const char*, size_t, std::string_view>> pieces;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.elements > 0) pieces.emplace_back(tensor.bytes.begin(), tensor.bytes.size(), name);
  }
  std::ranges::sort(pieces);
  const char* end = data.begin();
  std::string_view previous;
  for (const auto& [begin, size, name] : pieces) {
    if (begin < end) fail("tensors {:?} and {:?} overlap", previous, name);
    if (begin > end) fail("{} bytes before tensor {:?} belong to no tensor", begin - end, name);
    end = begin + size;
    previous = name;
  }
  if (end != data.end()) fail("its last {} bytes belong to no tensor", data.end() - end);
}

Fingerprint fingerprint_of(const Metadata& metadata) {
  Fingerprint fingerprint;
  for (const auto& [key, value] : metadata) {
    fingerprint.add(key);
    fingerprint.add(value);
  }
  return fingerprint;
}

void add_to(Fingerprint& fingerprint, const std::string& name, const StoredTensor& tensor) {
  fingerprint.add(name);
  fingerprint.add(tensor.dtype);
  fingerprint.add(tensor.shape);
  fingerprint.add(tensor.bytes);
}

}  // namespace

bool StoredTensor::is_float() const { return element_type() && tandem::is_float(*element_type()); }

std::optional<DType> StoredTensor::element_type() const {
  for (const auto& [type, name] : kTypeNames) {
    if (name == dtype) return type;
  }
  return std::nullopt;
}

std::string stored_name(DType dtype) {
  return std::string(
      std::ranges::find(kTypeNames, dtype, [](const auto& entry) { return entry.first; })->second);
}

std::string_view safetensors_header(std::string_view bytes) {
  if (bytes.size() <= sizeof(uint64_t) || bytes[sizeof(uint64_t)] != '{') return {};
  const auto length = load_unaligned<uint64_t>(bytes.begin());
  return length <= kMaxHeaderBytes ? bytes.substr(sizeof length, length) : std::string_view();
}

std::string format_as(const StoredTensor& tensor) {
  return tensor.dtype + format_shape(tensor.shape);
}

SafetensorsReader::SafetensorsReader(const std::filesystem::path& path) : path_(path), file_(path) {
  try {
    std::string_view data = file_.bytes();
    const Json header = take_header(data);
    for (const auto& [name, entry] : header.items()) {
      if (name == kMetadataKey) {
        metadata_ = parse_metadata(entry);
      } else {
        tensors_.emplace(name, parse_tensor(name, entry, data));
      }
    }
    require_tiling(tensors_, data);
  } catch (const InputError& error) {
    fail("{} is not a valid safetensors file: {}", path.string(), error.what());
  }
}

const StoredTensor& SafetensorsReader::at(const std::string& name) const {
  const auto tensor = tensors_.find(name);
  if (tensor == tensors_.end()) fail("{} has no tensor {:?}", path_.string(), name);
  return tensor->second;
}

std::vector<float> SafetensorsReader::read_floats(const std::string& name) const {
  const StoredTensor& tensor = at(name);
  if (!tensor.is_float()) {
    fail("{}: tensor {:?} is {}, but must be F32, F16, BF16 or F64", path_.string(), name, tensor);
  }
  std::vector<float> values(tensor.elements);
  convert_elements(tensor.bytes.begin(), *tensor.element_type(), values.data(), DType::kF32,
                   tensor.elements);
  return values;
}

std::vector<int64_t> SafetensorsReader::read_integers(const std::string& name) const {
  const StoredTensor& tensor = at(name);
  if (tensor.dtype != "I64") {
    fail("{}: tensor {:?} is {}, but must be I64", path_.string(), name, tensor);
  }
  std::vector<int64_t> values(tensor.elements);
  std::ranges::copy(tensor.bytes, reinterpret_cast<char*>(values.data()));
  return values;
}

std::string SafetensorsReader::checksum(const Metadata& metadata) const {
  Fingerprint fingerprint = fingerprint_of(metadata);
  for (const auto& [name, tensor] : tensors_) add_to(fingerprint, name, tensor);
  return fingerprint.text();
}

void SafetensorsWriter::add_floats(std::string name, Shape shape,
                                   std::function<std::vector<float>()> values) {
  const TensorType type(DType::kF32, std::move(shape));
  auto write = [elements = type.elements(), fetch = std::move(values)](const Sink& sink) {
    const std::vector<float> fetched = fetch();
    TANDEM_CHECK(std::ssize(fetched) == elements);
    sink(bytes_of(fetched));
  };
  add(std::move(name), {"F32", type.shape(), sizeof(float), type.elements(), std::move(write)});
}

void SafetensorsWriter::add_bytes(std::string name, const TensorType& type,
                                  std::function<std::string()> bytes) {
  add(std::move(name),
      {stored_name(type.dtype()), type.shape(), size_of(type.dtype()), type.elements(),
       [fetch = std::move(bytes)](const Sink& sink) { sink(fetch()); }});
}

void SafetensorsWriter::add_integers(std::string name, Shape shape, std::vector<int64_t> values) {
  const TensorType type(DType::kI64, std::move(shape));
  TANDEM_CHECK(std::ssize(values) == type.elements());
  auto write = [kept = std::move(values)](const Sink& sink) { sink(bytes_of(kept)); };
  add(std::move(name), {"I64", type.shape(), sizeof(int64_t), type.elements(), std::move(write)});
}

void SafetensorsWriter::add_stored(std::string name, const StoredTensor& tensor) {
  const int64_t element_bytes = std::ssize(tensor.bytes) / std::max<int64_t>(tensor.elements, 1);
  add(std::move(name),
      {tensor.dtype, tensor.shape, std::max<int64_t>(element_bytes, 1), tensor.elements,
       [bytes = tensor.bytes](const Sink& sink) { sink(bytes); }});
}

void SafetensorsWriter::add(std::string name, Entry entry) {
  if (name == kMetadataKey || entries_.contains(name)) {
    fail("cannot save a tensor as {:?}: that name is taken", name);
  }
  entries_.emplace(std::move(name), std::move(entry));
}

std::string SafetensorsWriter::checksum(const Metadata& metadata) const {
  Fingerprint fingerprint = fingerprint_of(metadata);
  for (const auto& [name, entry] : entries_) {
    entry.fetch([&](std::string_view bytes) {
      add_to(fingerprint, name, {entry.dtype, entry.shape, entry.elements, bytes});
    });
  }
  return fingerprint.text();
}

void SafetensorsWriter::write(const std::filesystem::path& path, const Metadata& metadata) const {
  Json header = Json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  std::vector<const Entry*> order;
  int64_t offset = 0;
  // The wider type goes first, so that every tensor is aligned for readers that map the file.
  for (const int64_t element_bytes : {8, 4, 2, 1}) {
    for (const auto& [name, entry] : entries_) {
      if (entry.element_bytes != element_bytes) continue;
      const int64_t end = offset + entry.elements * element_bytes;
      header[name] = {
          {"dtype", entry.dtype}, {"shape", entry.shape}, {"data_offsets", {offset, end}}};
      offset = end;
      order.push_back(&entry);
    }
  }
  // Metadata may hold a path, which need not be UTF-8.
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize(round_up(std::ssize(text), sizeof(uint64_t)), ' ');

  AtomicFile file(path);
  file.write(bytes_of(std::vector<uint64_t>{text.size()}));
  file.write(text);
  for (const Entry* entry : order) entry->fetch([&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

}  // namespace tandem
