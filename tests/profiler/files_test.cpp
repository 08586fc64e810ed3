#include "tests/support/files.h"

#include "profiler/analysis/diff.h"
#include "profiler/files/json.h"
#include "profiler/files/massif_file.h"
#include "profiler/files/profile_file.h"
#include "profiler/views/json_views.h"
#include "tests/profiler/made_up_profiles.h"
#include "tests/support/errors.h"

namespace tandem::profiler {
namespace {

const std::filesystem::path kSamples = TANDEM_SOURCE_DIR "/tests/profiler/samples";

TEST(ProfileFile, OpensVersion1) {
  const Profile profile = read_profile(kSamples / "profile_v1.json");
  EXPECT_EQ(profile.title(), "preact_resnet20 inference, batch 2, 8x8, jit mode, fp32, 2 threads");
  EXPECT_EQ(std::ranges::count(profile.kernels, "ConvolutionForward", &KernelRecord::type), 21);
  EXPECT_EQ(profile.step_seconds.size(), 3);
  EXPECT_GT(profile.limits->flops, 1e9);
  EXPECT_GT(find_peak(profile.tensors).bytes, 1 << 20);
}

// The totals are those that MegEngine 1.13's profile_analyze prints for the file.
TEST(ProfileFile, GivesMegEnginesTotalsForItsFile) {
  const Profile profile = read_profile(kSamples / "megengine.json");
  EXPECT_NEAR(profile.device_seconds(), 0.007959, 1e-9);
  EXPECT_NEAR(profile.host_seconds(), 0.00806, 1e-9);
  EXPECT_FALSE(profile.run);
}

TEST(ProfileFile, KeepsAnyNameAndTime) {
  const TemporaryFolder folder;
  const std::string name = "a \"quote\",\na line and </script> \\";
  Profile written = profile_of({kernel(name, "Elemwise", 0.25, "jit"), kernel("b", "Copy", 0.5)});
  written.kernels[1].idle = 0.125;
  const Profile read = read_profile(folder.write("p.json", format_profile(written)));
  ASSERT_EQ(read.kernels.size(), 2);
  EXPECT_EQ(read.kernels[0].sources.at(0).layer, name);
  EXPECT_EQ(read.kernels[0].algorithm, "jit");
  EXPECT_EQ(read.device_seconds(), 0.75);
  EXPECT_EQ(read.idle_seconds(), 0.125);
}

TEST(ProfileFile, NamesWhatIsWrong) {
  const TemporaryFolder folder;
  const std::string whole = read_file(kSamples / "profile_v1.json");
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "is empty"},
           {" \r\n", "is empty"},
           {whole.substr(0, whole.size() / 2), "is cut off"},
           {"<html>", "is not JSON"},
           {"[1, 2]", "is not a profile"},
           {R"({"traceEvents": []})", "it is a trace"},
           {R"({"metrics": {}})", "it is a report"},
           {R"({"graph_exec": {}, "profiler": {}, "format_version": 2})", "version 2"},
           {R"({"graph_exec": {"operator": {"7": {}}}, "profiler": {}})", R"(operator "7")"},
           {std::string(100000, '['), "nested more than 64"}}) {
    const std::filesystem::path file = folder.write("bad.json", text);
    EXPECT_THAT([&] { read_profile(file); }, FailsWith("bad.json", cause));
  }
}

TEST(ProfileFile, IsRefusedOrAnalysedWithAnyValueChanged) {
  Profile small = profile_of({kernel("a", "ConvolutionForward", 1), kernel("b", "Copy", 2)});
  small.kernels[0].outputs = small.kernels[1].inputs = {{9, "x", "Float32", {2, 3}, {3, 1}}};
  small.tensors = {{{{"x", Role::kActivations}, 256}, 0, 1}};
  small.limits = {1, 1};
  const Json good = Json::parse(format_profile(small));
  const Json leaves = good.flatten();
  int refused = 0;
  for (const auto& [pointer, leaf] : leaves.items()) {
    for (const Json& value :
         {Json(), Json(-1), Json(1e300), Json(5), Json("text"), Json::array({1})}) {
      Json changed = good;
      changed[Json::json_pointer(pointer)] = value;
      try {
        const Profile profile = decode_profile(changed, "p.json");
        EXPECT_TRUE(Json::accept(page_json(profile, *small.limits))) << pointer;
        EXPECT_TRUE(Json::accept(diff_json(diff_profiles(profile, small)))) << pointer;
      } catch (const InputError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 200);
}

TEST(MassifFile, FindsTheSnapshotWithTheMostTensors) {
  const MassifPeak peak = find_massif_peak(R"(snapshot=0
mem_heap_B=9000
n2: 9000 (heap allocation functions) malloc/new/new[], --alloc-fns, etc.
 n0: 8900 0x1: llvm::allocate_buffer
 n0: 100 0x2: tandem::valgrind::pool_tensor(void const*, long)
snapshot=1
mem_heap_B=1000
n3: 1000 (heap allocation functions) malloc/new/new[], --alloc-fns, etc.
 n1: 700 0x3: tandem::valgrind::arena_tensor(void const*, long)
  n0: 700 0x4: tandem::valgrind::arena_tensor(void const*, long)
 n0: 200 0x2: tandem::valgrind::pool_tensor(void const*, long)
)");
  EXPECT_THAT(peak, testing::FieldsAre(1, 2, 1000, 700, 200));
  EXPECT_THAT([] { find_massif_peak("snapshot=0\n"); }, FailsWith<Error>("no tensor"));
}

TEST(MassifFile, CountsAReplaysTensorsUnderTheirRolesAndNothingElse) {
  const MassifPeak peak = find_massif_peak(R"(snapshot=0
mem_heap_B=1000
n2: 1000 (heap allocation functions) malloc/new/new[], --alloc-fns, etc.
 n2: 900 0x1: tandem::valgrind::role::gradients(void const*, long)
  n0: 700 0x2: tandem::valgrind::arena_tensor(void const*, tandem::LiveTensor const&)
  n0: 200 0x3: tandem::valgrind::pool_tensor(void const*, tandem::LiveTensor const&)
 n1: 100 0x4: tandem::valgrind::(anonymous namespace)::PeakWatch::add(void const*, long)
  n0: 100 0x5: tandem::valgrind::pool_tensor(void const*, tandem::LiveTensor const&)
)");
  EXPECT_THAT(peak, testing::FieldsAre(0, 1, 1000, 700, 200));
}

}  // namespace
}  // namespace tandem::profiler
