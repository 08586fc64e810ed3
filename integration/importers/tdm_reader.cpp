#include <cstring>

#include "graph/compile/pipeline.h"
#include "integration/importers/first_version.h"
#include "integration/importers/model_file_generated.h"
#include "integration/importers/tdm_file.h"
#include "runtime/files.h"

namespace tandem::imported {
namespace {

namespace stored = stored_model;

// The size, then the root's offset.
constexpr size_t kMarkOffset = 2 * sizeof(uint32_t);

uint32_t word_at(std::string_view bytes, size_t offset) {
  uint32_t word = 0;
  std::memcpy(&word, &bytes[offset], sizeof word);
  return word;
}

class TdmReader {
 public:
  explicit TdmReader(const std::filesystem::path& path)
      : file_(std::make_shared<const MappedFile>(path)) {
    const std::string_view bytes = file_->bytes();
    if (!has_tdm_mark(bytes)) fail("it is not a .tdm file");
    const size_t head = sizeof(uint32_t) + word_at(bytes, 0);
    const auto data_start = static_cast<size_t>(round_up(head + sizeof(uint32_t), kTdmAlignment));
    if (data_start > bytes.size() || head >= FLATBUFFERS_MAX_BUFFER_SIZE)
      fail("it is cut off, within its graph");
    if (checksum(bytes.substr(0, head)) != word_at(bytes, head))
      fail("it is damaged: its graph has the wrong checksum");
    flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), head,
                                   {.max_tables = static_cast<uint32_t>(head / 4)});
    if (!stored::VerifySizePrefixedModelBuffer(verifier))
      fail("it is damaged: its graph is not well formed");
    model_ = stored::GetSizePrefixedModel(bytes.data());
    if (model_->format_version() < 1 || model_->format_version() > kTdmVersion) {
      fail("its format_version is {}, and this Tandem reads 1 to {}", model_->format_version(),
           kTdmVersion);
    }
    data_ = bytes.substr(data_start);
    if (model_->data_bytes() != data_.size()) {
      fail("it is cut off or damaged: its weights take {} bytes, and it has {}",
           model_->data_bytes(), data_.size());
    }
    unread_ = head;
  }

  CompileRecord record() {
    CompileRecord record{.trains = model_->trains(),
                         .opt_level = model_->opt_level(),
                         .fast_run = model_->fast_run(),
                         .tuned_on = text(model_->tuned_on())};
    if (record.opt_level < 0 || record.opt_level > kHighestLevel)
      fail("it is damaged: its level is {}", record.opt_level);
    for (const stored::Input* input : *model_->inputs()) {
      const Shape shape = copy(input->compiled_shape());
      if (static_cast<uint32_t>(input->value()) >= model_->names()->size() ||
          count_elements(shape) == 0)
        fail("it is damaged: an input is not valid");
      record.shapes[text(model_->names()->Get(input->value()))] = shape;
      if (!record.batch && !shape.empty()) record.batch = shape[0];
    }
    if (model_->split() != nullptr) {
      const Shape sides = copy(model_->split());
      const int64_t units = count_elements(sides);
      if (sides.size() != 3 || units < 1 || units > UnitGrid::kMostUnits)
        fail("it is damaged: its split is {}", format_shape(sides));
      record.split = {sides[0], sides[1], sides[2]};
    }
    for (const stored::Choice* choice : *model_->choices())
      record.choices[text(choice->problem())] = text(choice->algorithm());
    return record;
  }

  Network network(bool as_first_version) {
    if (checksum(data_) != model_->data_crc())
      fail("it is damaged: its weights have the wrong checksum");
    Network network{.opset = model_->opset(), .outputs = copy(model_->outputs())};
    for (const flatbuffers::String* name : *model_->names()) network.add_value(text(name));
    for (const stored::Input* given : *model_->inputs()) {
      Input& input = network.inputs.emplace_back(given->value(), type_of_onnx(given->type()));
      if (given->shape() == nullptr) continue;
      input.shape.emplace();
      for (const stored::Dimension* dimension : *given->shape())
        input.shape->push_back({dimension->size(), text(dimension->symbol())});
    }
    for (const stored::Weight* given : *model_->weights())
      network.weights.push_back(weight(*given));
    network.lost_parameters = texts(model_->lost_parameters());
    network.class_names = texts(model_->class_names());
    if (model_->obstacle() != nullptr) network.obstacle = text(model_->obstacle());
    for (const stored::Node* given : *model_->nodes()) {
      Node& node = network.nodes.emplace_back(text(given->op()), text(given->name()),
                                              copy(given->inputs()), copy(given->outputs()));
      if (given->module_() != nullptr) node.module = text(given->module_());
      for (const stored::Attribute* attribute : *given->attributes()) {
        node.attributes[text(attribute->name())] = {
            copy(attribute->integers()), copy(attribute->numbers()), text(attribute->text()),
            attribute->array() != nullptr ? std::optional(array(*attribute->array()))
                                          : std::nullopt};
      }
    }
    if (model_->format_version() == 1 && !as_first_version) upgrade_first_version(network);
    complete(network);
    return network;
  }

 private:
  // Many tables could point to one long list, and make a small file take any memory.
  void count_read(size_t bytes) {
    if (bytes / 2 > unread_) fail("it is damaged: parts of its graph overlap");
    unread_ -= bytes / 2;
  }

  template <class T>
  std::vector<T> copy(const flatbuffers::Vector<T>* values) {
    count_read(values->size() * sizeof(T));
    // The verifier does not hold the elements to their own alignment.
    std::vector<T> result(values->size());
    std::copy_n(values->Data(), result.size() * sizeof(T),
                reinterpret_cast<uint8_t*>(result.data()));
    return result;
  }

  std::string text(const flatbuffers::String* given) {
    count_read(given->size());
    return given->str();
  }

  // The list may be null.
  std::vector<std::string> texts(
      const flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>* given) {
    std::vector<std::string> all;
    for (size_t i = 0; given != nullptr && i < given->size(); ++i)
      all.push_back(text(given->Get(i)));
    return all;
  }

  Weight weight(const stored::Weight& given) {
    Weight weight{given.value(), array(*given.array())};
    if (model_->format_version() == 1) return weight;
    weight.stated = static_cast<TensorRole>(given.role());
    if (weight.stated < TensorRole::kLiteral || weight.stated > TensorRole::kUnstated)
      fail("it is damaged: a weight's role is {}", given.role());
    if (given.doubt() != nullptr) weight.doubt = text(given.doubt());
    weight.other_names = texts(given.other_names());
    return weight;
  }

  Array array(const stored::Array& given) {
    const auto offset = static_cast<uint64_t>(given.offset());
    if (offset > data_.size() || static_cast<uint64_t>(given.bytes()) > data_.size() - offset)
      fail("it is damaged: a weight lies outside its data");
    return {type_of_onnx(given.type()), copy(given.shape()), data_.substr(offset, given.bytes()),
            file_};
  }

  std::shared_ptr<const MappedFile> file_;
  const stored::Model* model_ = nullptr;
  std::string_view data_;
  size_t unread_ = 0;
};

}  // namespace

bool has_tdm_mark(std::string_view bytes) {
  return bytes.size() > kMarkOffset &&
         bytes.substr(kMarkOffset).starts_with(stored::ModelIdentifier());
}

ModelFile read_tdm(const std::filesystem::path& path, bool as_first_version) {
  TdmReader reader(path);
  return {std::make_shared<Network>(reader.network(as_first_version)), reader.record()};
}

CompileRecord read_tdm_record(const std::filesystem::path& path) {
  return TdmReader(path).record();
}

}  // namespace tandem::imported
