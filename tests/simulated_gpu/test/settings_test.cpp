// The environment variables.
#include <filesystem>
#include <fstream>
#include <iterator>

#include "test/support.h"

namespace gradatim::simulated_gpu {
namespace {

using testing::HasSubstr;

void set(const std::string& name, const std::string& value) {
  setenv(("GRADATIM_SIMULATED_" + name).c_str(), value.c_str(), /*overwrite=*/1);
}

std::string contents(const std::filesystem::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

TEST(Settings, CanRemoveTheCard) {
  EXPECT_IN_NEW_PROCESS(set("CARDS", "0"); EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE), "");
}

TEST(Settings, AreRefusedIfMalformed) {
  EXPECT_IN_NEW_PROCESS(set("MEMORY", "lots"); EXPECT_EQ(cuInit(0), CUDA_ERROR_INVALID_VALUE),
                                               "GRADATIM_SIMULATED_MEMORY is 'lots'");
}

TEST(Settings, DescribeAnOldAndBusyCard) {
  const auto check = [] {
    set("CAPABILITY", "7.5");
    set("DRIVER", "11080");
    set("MEMORY", "1MiB");
    set("MEMORY_TAKEN", "1020KiB");
    enter_context();
    int value = 0;
    ok(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
    EXPECT_EQ(value, 5);
    ok(cuDriverGetVersion(&value));
    EXPECT_EQ(value, 11080);

    CUmemoryPool pool = new_pool();
    CUdeviceptr address = 0;
    ok(cuMemAllocFromPoolAsync(&address, 4096, pool, nullptr));
    ok(cuMemFreeAsync(address, nullptr));
    EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_OUT_OF_MEMORY);
    ok(cuMemPoolTrimTo(pool, 0));
    EXPECT_EQ(cuMemAlloc(&address, 4096), CUDA_SUCCESS);
  };
  EXPECT_IN_NEW_PROCESS(check(), "");
}

TEST(Settings, WritePtxAndCounters) {
  const std::filesystem::path folder = std::filesystem::absolute("simulated-gpu-output");
  std::filesystem::remove_all(folder);
  const auto run = [&] {
    set("DUMP", folder / "ptx");
    set("COUNTERS", folder / "counters.json");
    enter_context();
    ok(link_kernel(kernel_ir(""), "// The PTX.\n").result);
    ok(cuMemFree(allocate(1000)));
    std::exit(EXIT_SUCCESS);
  };
  EXPECT_IN_NEW_PROCESS(run(), "");
  EXPECT_THAT(contents(folder / "counters.json"), HasSubstr(R"("peak_device_bytes": 1000,)"));
  EXPECT_THAT(contents(*std::filesystem::directory_iterator(folder / "ptx")),
              HasSubstr("// The PTX."));
  std::filesystem::remove_all(folder);
}

// PTX that keeps `count` values alive at once, in at most 32 registers.
std::string ptx_with_live_values(int count) {
  std::string loads;
  std::string stores;
  for (int i = 0; i < count; ++i) {
    loads += "ld.volatile.global.b32 %r" + std::to_string(i) + ", [%p];\n";
    stores += "st.volatile.global.b32 [%p], %r" + std::to_string(i) + ";\n";
  }
  return ".version 8.0\n.target sm_80\n.address_size 64\n"
         ".visible .entry k(.param .u64 p) .maxnreg 32 {\n"
         ".reg .b32 %r<100>;\n.reg .b64 %p;\nld.param.u64 %p, [p];\n" +
         loads + stores + "ret;\n}\n";
}

TEST(Settings, HavePtxasRefuseErrorsAndSpills) {
  const auto check = [] {
    set("PTXAS", "1");
    setenv("PATH", GRADATIM_DEV_TOOLS, /*overwrite=*/1);
    enter_context();
    EXPECT_EQ(link_kernel(kernel_ir(""), ptx_with_live_values(4)).result, CUDA_SUCCESS);
    EXPECT_EQ(link_kernel(kernel_ir(""), "nonsense\n").result, CUDA_ERROR_INVALID_PTX);
    EXPECT_THAT(link_kernel(kernel_ir(""), ptx_with_live_values(100)).log, HasSubstr("spill"));
  };
  EXPECT_IN_NEW_PROCESS(check(), "ptxas fails for sm_80");
}

}  // namespace
}  // namespace gradatim::simulated_gpu
