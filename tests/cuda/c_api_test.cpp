// The C API on GPU memory and a stream that the caller got from the driver for itself.
#include <dlfcn.h>
#include <dlpack/dlpack.h>
#include <gradatim/c_api.h>
#include <gradatim/gradatim.h>

#include <array>

#include "support/scratch.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using Pair = std::array<float, 2>;

template <class... Args>
void call_driver(const char* name, Args... args) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  ASSERT_NE(function, nullptr) << name;
  ASSERT_EQ(reinterpret_cast<int (*)(Args...)>(function)(args...), 0) << name;
}

class GpuCApi : public ScratchTest, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    ScratchTest::SetUp();
    Parameter w(ones({2}));
    ExportedStep exported;
    exported.add_state("w", w);
    exported.add("add", [&](const Tensor& x) { return Tensor(w = w + x); }, ones({2}));
    exported.add("check", [](const Tensor& x) { check(x > 0, "positive"); }, ones({2}));
    exported.save(folder / "step.gstep");
    ASSERT_EQ(gradatim_load((folder / "step.gstep").c_str(), &step), GRADATIM_OK);
    ASSERT_EQ(gradatim_set_device(step, "cuda:0"), GRADATIM_OK) << gradatim_last_error();

    void* context = nullptr;
    call_driver("cuDevicePrimaryCtxRetain", &context, 0);
    call_driver("cuCtxSetCurrent", context);
    call_driver("cuMemAlloc_v2", &block, 2 * sizeof(Pair));
    if (!GetParam()) return;
    constexpr unsigned kNonBlocking = 1;
    call_driver("cuStreamCreate", &stream, kNonBlocking);
    ASSERT_EQ(gradatim_set_stream(step, stream), GRADATIM_OK);
  }

  void TearDown() override {
    gradatim_free(step);
    ScratchTest::TearDown();
    if (block == nullptr) return;
    call_driver("cuStreamSynchronize", stream);
    if (stream != nullptr) call_driver("cuStreamDestroy_v2", stream);
    call_driver("cuMemFree_v2", block);
  }

  gradatim_tensor on_gpu(std::size_t position) {
    const DLTensor described{block,   {kDLCUDA, 0},           1, {kDLFloat, 32, 1}, shape.data(),
                             nullptr, position * sizeof(Pair)};
    gradatim_tensor tensor{};
    EXPECT_EQ(gradatim_from_dlpack(&described, &tensor), GRADATIM_OK);
    return tensor;
  }
  gradatim_tensor on_host(Pair& pair) { return {pair.data(), GRADATIM_F32, 1, shape.data()}; }

  void upload(const Pair& from, const gradatim_tensor& to) const {
    call_driver("cuMemcpyHtoDAsync_v2", to.data, from.data(), sizeof(Pair), stream);
  }
  Pair download(const gradatim_tensor& from) const {
    Pair to{};
    call_driver("cuMemcpyDtoHAsync_v2", to.data(), from.data, sizeof(Pair), stream);
    call_driver("cuStreamSynchronize", stream);
    return to;
  }

  std::array<std::int64_t, 1> shape = {2};
  gradatim_step* step = nullptr;
  void* block = nullptr;
  void* stream = nullptr;
};

TEST_P(GpuCApi, RunsInOrderWithTheCallersStream) {
  const gradatim_tensor x = on_gpu(0);
  const gradatim_tensor y = on_gpu(1);
  upload({10, 20}, x);
  ASSERT_EQ(gradatim_run(step, "add", &x, 1, &y, 1), GRADATIM_OK) << gradatim_last_error();
  upload({100, 200}, x);
  ASSERT_EQ(gradatim_run(step, "add", &x, 1, &y, 1), GRADATIM_OK);
  EXPECT_EQ(download(y), (Pair{111, 221}));

  Pair argument = {1, 2};
  Pair result{};
  const gradatim_tensor from = on_host(argument);
  const gradatim_tensor to = on_host(result);
  ASSERT_EQ(gradatim_run(step, "add", &from, 1, &to, 1), GRADATIM_OK);
  EXPECT_EQ(result, (Pair{112, 223}));
}

TEST_P(GpuCApi, CopiesStateBothWays) {
  const gradatim_tensor x = on_gpu(0);
  const gradatim_tensor y = on_gpu(1);
  ASSERT_EQ(gradatim_read_state(step, "w", &y), GRADATIM_OK);
  EXPECT_EQ(download(y), (Pair{1, 1}));

  upload({5, 6}, x);
  ASSERT_EQ(gradatim_write_state(step, "w", &x), GRADATIM_OK);
  upload({1, 1}, x);
  ASSERT_EQ(gradatim_run(step, "add", &x, 1, &y, 1), GRADATIM_OK);
  ASSERT_EQ(gradatim_read_state(step, "w", &x), GRADATIM_OK);
  EXPECT_EQ(download(x), (Pair{6, 7}));
  Pair w{};
  const gradatim_tensor room = on_host(w);
  ASSERT_EQ(gradatim_read_state(step, "w", &room), GRADATIM_OK);
  EXPECT_EQ(w, (Pair{6, 7}));
}

TEST_P(GpuCApi, ReportsFailures) {
  const gradatim_tensor x = on_gpu(0);
  upload({1, -1}, x);
  EXPECT_EQ(gradatim_run(step, "check", &x, 1, nullptr, 0), GRADATIM_STEP_FAILED);
  EXPECT_EQ(gradatim_set_device(step, "cuda:999"), GRADATIM_DEVICE_UNAVAILABLE);

  ASSERT_EQ(gradatim_set_device(step, "cpu"), GRADATIM_OK);
  EXPECT_EQ(gradatim_run(step, "check", &x, 1, nullptr, 0), GRADATIM_BAD_ARGUMENT);
  EXPECT_THAT(gradatim_last_error(), testing::HasSubstr("argument 0 is on cuda:0"));
}

INSTANTIATE_TEST_SUITE_P(WithAStream, GpuCApi, testing::Bool());

}  // namespace
}  // namespace gradatim
