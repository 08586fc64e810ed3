// Decodes each file that it is given into FILE.rgb, and prints a line for it: the height and the
// width, or why it is skipped or refused.
#include <fmt/format.h>

#include "integration/data/image.h"
#include "runtime/files.h"

int main(int argc, char** argv) try {
  for (const std::string path : std::span(argv + 1, argc - 1)) {
    try {
      tandem::Image image = tandem::read_image(path);
      tandem::write_file(path + ".rgb",
                         {reinterpret_cast<const char*>(image.pixel(0)), image.bytes().size()});
      fmt::print("{} {}\n", image.size().height, image.size().width);
    } catch (const tandem::UnreadableImage& error) {
      fmt::print("skipped: {}\n", error.what());
    } catch (const tandem::InputError& error) {
      fmt::print("refused: {}\n", error.what());
    }
  }
} catch (...) {
  return 1;
}
