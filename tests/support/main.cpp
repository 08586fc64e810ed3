#include <gmock/gmock.h>

#include <cstdlib>

#include "tandem/session.h"
#include "tests/support/files.h"

namespace {

class PrintingListener final : public tandem::Listener {
  void heard(tandem::MessageKind kind, std::string_view text) override {
    if (kind == tandem::MessageKind::kWarning) std::cerr << "warning: " << text << '\n';
    if (kind == tandem::MessageKind::kNotice) std::cerr << "notice: " << text << '\n';
  }
};

}  // namespace

int main(int argc, char** argv) try {
  // Tests never read or write the user's caches, and property tests draw the same cases every time.
  const tandem::TemporaryFolder cache;
  setenv("TANDEM_CACHE_DIR", cache.path().c_str(), /*replace=*/1);
  setenv("RC_PARAMS", "seed=1", /*replace=*/0);
  testing::InitGoogleMock(&argc, argv);
  const tandem::InSession session(
      tandem::Session({.listener = std::make_shared<PrintingListener>()}));
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
