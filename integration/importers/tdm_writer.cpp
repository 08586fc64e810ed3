#include <zlib.h>

#include "integration/importers/model_file_generated.h"
#include "integration/importers/tdm_file.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace tandem::imported {
namespace {

namespace stored = stored_model;

// A FlatBuffer's offsets have 31 bits.
constexpr size_t kMostHeadBytes = 1 << 30;

std::string_view padding_after(size_t bytes) {
  static constexpr std::array<char, kTdmAlignment> kZeros{};
  return {kZeros.data(), (kTdmAlignment - bytes % kTdmAlignment) % kTdmAlignment};
}

class Writer {
 public:
  Writer(const Network& network, const CompileRecord& record)
      : network_(network), record_(record) {}

  void write(const std::filesystem::path& path) && {
    stored::FinishSizePrefixedModelBuffer(b_, model());
    const std::string_view head(reinterpret_cast<const char*>(b_.GetBufferPointer()), b_.GetSize());
    const uint32_t crc = checksum(head);
    AtomicFile file(path);
    file.write(head);
    file.write({reinterpret_cast<const char*>(&crc), sizeof crc});
    file.write(padding_after(head.size() + sizeof crc));
    for (const std::string_view piece : data_) {
      throw_if_interrupted();
      file.write(piece);
    }
    file.commit();
  }

 private:
  template <class Items, class Encode>
  auto list(const Items& items, const Encode& encode) {
    std::vector<decltype(encode(*items.begin()))> offsets;
    for (const auto& item : items) {
      if (b_.GetSize() > kMostHeadBytes)
        fail("the graph without its weights takes more than 1 GiB");
      offsets.push_back(encode(item));
    }
    return b_.CreateVector(offsets);
  }

  flatbuffers::Offset<stored::Array> array(const Array& array) {
    const int64_t offset = data_bytes_;
    for (const std::string_view piece : {array.bytes, padding_after(array.bytes.size())}) {
      data_.push_back(piece);
      data_bytes_ += std::ssize(piece);
      data_crc_ = checksum(piece, data_crc_);
    }
    return stored::CreateArrayDirect(b_, onnx_number(array.type), &array.shape, offset,
                                     std::ssize(array.bytes));
  }

  flatbuffers::Offset<stored::Node> node(const Node& node) {
    const auto attributes = list(node.attributes, [&](const auto& entry) {
      const auto& [integers, numbers, text, values] = entry.second;
      return stored::CreateAttribute(b_, b_.CreateString(entry.first), b_.CreateVector(integers),
                                     b_.CreateVector(numbers), b_.CreateString(text),
                                     values ? array(*values) : 0);
    });
    return stored::CreateNode(b_, b_.CreateString(node.op), b_.CreateString(node.name),
                              b_.CreateVector(node.inputs), b_.CreateVector(node.outputs),
                              attributes, b_.CreateString(node.module));
  }

  flatbuffers::Offset<stored::Input> input(const Input& input) {
    const auto dimension = [&](const Dimension& d) {
      return stored::CreateDimension(b_, d.size, b_.CreateString(d.symbol));
    };
    return stored::CreateInput(b_, input.value, onnx_number(input.type),
                               input.shape ? list(*input.shape, dimension) : 0,
                               b_.CreateVector(record_.shapes.at(network_.names[input.value])));
  }

  flatbuffers::Offset<stored::Model> model() {
    const auto names = b_.CreateVectorOfStrings(network_.names);
    const auto inputs = list(network_.inputs, [&](const Input& item) { return input(item); });
    const auto weights = list(network_.weights, [&](const Weight& weight) {
      return stored::CreateWeight(b_, weight.value, array(weight.array),
                                  static_cast<uint8_t>(weight.role), b_.CreateString(weight.doubt),
                                  b_.CreateVectorOfStrings(weight.other_names));
    });
    const auto nodes = list(network_.nodes, [&](const Node& item) { return node(item); });
    const auto choices = list(record_.choices, [&](const auto& entry) {
      return stored::CreateChoice(b_, b_.CreateString(entry.first), b_.CreateString(entry.second));
    });
    const std::optional<UnitGrid>& grid = record_.split;
    return stored::CreateModel(
        b_, kTdmVersion, network_.opset, names, inputs, weights, nodes,
        b_.CreateVector(network_.outputs), data_bytes_, data_crc_, record_.trains,
        record_.opt_level, record_.fast_run,
        grid ? b_.CreateVector(Shape{grid->channels, grid->rows, grid->columns}) : 0,
        b_.CreateString(record_.tuned_on), choices,
        b_.CreateVectorOfStrings(network_.lost_parameters),
        b_.CreateVectorOfStrings(network_.class_names), b_.CreateString(network_.obstacle));
  }

  const Network& network_;
  const CompileRecord& record_;
  flatbuffers::FlatBufferBuilder b_;
  std::vector<std::string_view> data_;
  int64_t data_bytes_ = 0;
  uint32_t data_crc_ = 0;
};

}  // namespace

uint32_t checksum(std::string_view bytes, uint32_t crc) {
  // zlib takes a null pointer as a request for the first value.
  return bytes.empty() ? crc
                       : crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void write_tdm(const std::filesystem::path& path, const Network& network,
               const CompileRecord& record) {
  Writer(network, record).write(path);
}

}  // namespace tandem::imported
