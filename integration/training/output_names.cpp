#include "integration/training/output_names.h"

#include <array>

#include "runtime/error.h"
#include "runtime/text.h"

namespace tandem {
namespace {

struct FormatNames {
  std::string_view title;
  std::string_view usual;
  // With a space before and after each.
  std::string_view extensions;
};

// In the order of FileFormat.
constexpr std::array<FormatNames, 6> kFormats{{
    {"safetensors", ".safetensors", " .safetensors "},
    {"safetensors or ONNX", ".safetensors", " .safetensors .onnx "},
    {"Tandem's own model format", ".tdm", " .tdm "},
    {"JSON", ".json", " .json .txt .log "},
    {"HTML", ".html", " .html .htm .txt "},
    {"massif's text", ".out", " .txt .log "},
}};

constexpr std::string_view kKnownExtensions =
    " .safetensors .tdm .json .html .htm .txt .log"
    // Models and arrays.
    " .onnx .ort .pt .pth .pt2 .pte .ptl .torchscript .pkl .pickle .joblib .npy .npz .h5 .hdf5"
    " .keras .pb .pbtxt .tflite .gguf .ggml .mlmodel .mlpackage .engine .plan .trt .mge .mlir"
    " .caffemodel .pdparams .msgpack .mat"
    // Tables and documents.
    " .csv .tsv .jsonl .ndjson .xls .xlsx .parquet .arrow .feather .db .sqlite .xml .yaml .yml"
    " .toml .md .tex .pdf .docx .ipynb .nsys-rep"
    // Pictures.
    " .svg .png .jpg .jpeg .gif .bmp .webp .tif .tiff"
    // Archives.
    " .gz .tgz .bz2 .xz .zst .lz4 .zip .7z .tar ";

}  // namespace

bool names_onnx_file(const std::filesystem::path& path) {
  return lowered(path.extension().string()) == ".onnx";
}

void check_output_name(std::string_view flag, const std::filesystem::path& path,
                       FileFormat format) {
  const std::string extension = lowered(path.extension().string());
  const auto is_among = [word = " " + extension + " "](std::string_view list) {
    return list.find(word) != std::string_view::npos;
  };
  const FormatNames& names = kFormats.at(static_cast<size_t>(format));
  if (!is_among(kKnownExtensions) || is_among(names.extensions)) return;
  fail("{} writes {}, and {} names another format: call the file {}", flag, names.title,
       path.string(), std::filesystem::path(path).replace_extension(names.usual).string());
}

}  // namespace tandem
