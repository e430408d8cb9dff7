#include <dlpack/dlpack.h>
#include <gradatim/c_api.h>

#include <array>
#include <thread>

#include "export/fixture.h"

namespace gradatim {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::array<std::int64_t, 1> kTwo = {2};

gradatim_tensor pair_at(float* data) { return {data, GRADATIM_F32, 1, kTwo.data()}; }

void expect_failure(gradatim_status status, gradatim_status expected, const std::string& text) {
  EXPECT_EQ(status, expected) << text;
  EXPECT_THAT(gradatim_last_error(), HasSubstr(text));
}

class CApi : public StepFileTest {
 protected:
  void SetUp() override {
    StepFileTest::SetUp();
    Parameter w(ones({2}));
    ExportedStep exported;
    exported.add_state("w", w);
    exported.add(
        "add",
        [&](const Tensor& x) {
          check(x >= 0, "not negative");
          return Tensor(w = w + x);
        },
        ones({2}));
    exported.add("train", [&] { w = w - 0.125 * grad(sum(w * w), w); });
    exported.add(
        "noise", [&](const Tensor& mask) { return where(mask, rand({2}), 0); },
        ones({2}, DType::boolean));
    exported.save(path);
    ASSERT_EQ(gradatim_load(path.c_str(), &step), GRADATIM_OK);
  }

  void TearDown() override {
    gradatim_free(step);
    StepFileTest::TearDown();
  }

  std::array<float, 2> weights() const {
    std::array<float, 2> w{};
    const gradatim_tensor room = pair_at(w.data());
    EXPECT_EQ(gradatim_read_state(step, "w", &room), GRADATIM_OK);
    return w;
  }

  gradatim_status add(const gradatim_tensor& from, const gradatim_tensor& to) const {
    return gradatim_run(step, "add", &from, 1, &to, 1);
  }

  gradatim_step* step = nullptr;
  std::array<float, 2> x = {1, 2};
  std::array<float, 2> y = {};
};

TEST_F(CApi, ListsTheSignaturesAndTheState) {
  const gradatim_signature* list = nullptr;
  std::size_t count = 0;
  ASSERT_EQ(gradatim_list_signatures(step, &list, &count), GRADATIM_OK);
  ASSERT_EQ(count, 3);
  const gradatim_signature& first = list[0];
  EXPECT_STREQ(first.entry, "add");
  ASSERT_THAT(
      (std::array{first.argument_count, first.result_count, first.input_count, first.write_count}),
      ElementsAre(1, 1, 2, 1));
  EXPECT_EQ(first.arguments[0].kind, GRADATIM_USER_INPUT);
  EXPECT_STREQ(first.writes[0].name, "w");
  const gradatim_spec& result = first.results[0];
  EXPECT_THAT(
      (std::array<std::int64_t, 4>{result.dtype, result.rank, result.shape[0], result.bytes}),
      ElementsAre(GRADATIM_F32, 1, 2, 8));

  const gradatim_spec* state = nullptr;
  ASSERT_EQ(gradatim_set_threads(step, 1), GRADATIM_OK);
  ASSERT_EQ(gradatim_list_state(step, &state, &count), GRADATIM_OK);
  ASSERT_EQ(count, 2);
  EXPECT_EQ(state[0].kind, GRADATIM_PARAMETER);
  EXPECT_STREQ(state[1].name, "random_counter");
  EXPECT_STREQ(first.writes[0].name, "w");
  EXPECT_EQ(gradatim_version(), version());
}

TEST_F(CApi, RunsWritesAndSaves) {
  for (const float expected : {0.75F, 0.5625F}) {
    ASSERT_EQ(gradatim_run(step, "train", nullptr, 0, nullptr, 0), GRADATIM_OK);
    EXPECT_THAT(weights(), ElementsAre(expected, expected));
  }
  const gradatim_tensor from = pair_at(x.data());
  ASSERT_EQ(gradatim_write_state(step, "w", &from), GRADATIM_OK);
  x = {10, 20};
  ASSERT_EQ(add(from, pair_at(y.data())), GRADATIM_OK);
  EXPECT_THAT(y, ElementsAre(11, 22));
  y = {};
  ASSERT_EQ(gradatim_save(step, path.c_str()), GRADATIM_OK);
  EXPECT_THAT(values(load(path).read_state("w")), ElementsAre(11, 22));
}

TEST_F(CApi, RefusesBadArguments) {
  const gradatim_tensor to = pair_at(y.data());
  const auto refused = [](gradatim_status status, const std::string& text) {
    expect_failure(status, GRADATIM_BAD_ARGUMENT, text);
  };
  refused(gradatim_run(nullptr, "add", &to, 1, &to, 1), "`step` is null");
  refused(gradatim_run(step, "add", nullptr, 1, &to, 1), "list of arguments is null");
  refused(gradatim_run(step, nullptr, nullptr, 0, nullptr, 0), "name one of add, noise, train");
  refused(gradatim_run(step, "add", &to, 1, nullptr, 0),
          "returns (f32[2]), but was given room for ()");
  refused(add({x.data(), GRADATIM_F32, 0, nullptr}, to), "pass one of:\n  (f32[2])");
  refused(add({x.data(), 99, 1, kTwo.data()}, to), "argument 0: its dtype is 99");
  refused(add({x.data(), GRADATIM_F32, -1, kTwo.data()}, to), "its rank is -1");
  refused(add({x.data(), GRADATIM_F32, 1, nullptr}, to), "its shape is null");
  refused(add(to, pair_at(nullptr)), "result 0: its data is null");
  refused(add({reinterpret_cast<char*>(x.data()) + 1, GRADATIM_F32, 1, kTwo.data()}, to),
          "not aligned");
  std::array<float, 4> shared{};
  refused(add(pair_at(shared.data()), pair_at(&shared[1])), "result 0 overlaps argument 0");
  std::array<std::uint8_t, 2> bytes = {1, 255};
  const gradatim_tensor mask{bytes.data(), GRADATIM_BOOL, 1, kTwo.data()};
  refused(gradatim_run(step, "noise", &mask, 1, &to, 1), "element 1 is 255");
  refused(gradatim_read_state(step, "v", &to), "no state called \"v\"");
  refused(gradatim_read_state(step, "random_counter", &to),
          "is i64[], but was given room for f32[2]");
  refused(gradatim_write_state(step, "random_counter", &to), "cannot be given f32[2]");
  refused(gradatim_set_threads(step, -1), "threads is -1");
  refused(gradatim_prepare(step, 3, nullptr), "no graph 3");
  EXPECT_THAT(weights(), ElementsAre(1, 1));
  EXPECT_EQ(add(pair_at(shared.data()), pair_at(&shared[2])), GRADATIM_OK);
}

TEST_F(CApi, TellsFailuresApart) {
  gradatim_step* other = step;
  expect_failure(gradatim_load((folder / "missing").c_str(), &other), GRADATIM_CANNOT_LOAD,
                 "No such file");
  EXPECT_EQ(other, nullptr);
  expect_failure(gradatim_save(step, (folder / "missing/file").c_str()), GRADATIM_CANNOT_SAVE,
                 "No such file");
  x[1] = -1;
  expect_failure(add(pair_at(x.data()), pair_at(y.data())), GRADATIM_STEP_FAILED, "not negative");
  EXPECT_THAT(weights(), ElementsAre(1, 1));

  std::int64_t peak = 0;
  ASSERT_EQ(gradatim_prepare(step, 1, &peak), GRADATIM_OK);
  ASSERT_EQ(gradatim_set_memory_budget(step, peak - 1), GRADATIM_OK);
  expect_failure(gradatim_run(step, "train", nullptr, 0, nullptr, 0), GRADATIM_OVER_BUDGET,
                 "the least that works");
  ASSERT_EQ(gradatim_set_memory_budget(step, peak), GRADATIM_OK);
  EXPECT_EQ(gradatim_run(step, "train", nullptr, 0, nullptr, 0), GRADATIM_OK);
}

TEST_F(CApi, DescribesDlpackTensorsInPlace) {
  std::array<float, 3> memory = {0, 5, 6};
  std::array<std::int64_t, 1> shape = {2};
  std::array<std::int64_t, 1> strides = {1};
  const DLTensor good{memory.data(), {kDLCPU, 0},    1, {kDLFloat, 32, 1},
                      shape.data(),  strides.data(), 4};
  gradatim_tensor described{};
  ASSERT_EQ(gradatim_from_dlpack(&good, &described), GRADATIM_OK);
  EXPECT_EQ(described.data, &memory[1]);
  ASSERT_EQ(add(described, pair_at(y.data())), GRADATIM_OK);
  EXPECT_THAT(y, ElementsAre(6, 7));

  DLTensor bad = good;
  bad.device.device_type = kDLVulkan;
  expect_failure(gradatim_from_dlpack(&bad, &described), GRADATIM_BAD_ARGUMENT,
                 "copy it to the CPU");
  (bad = good).dtype = {kDLInt, 16, 1};
  expect_failure(gradatim_from_dlpack(&bad, &described), GRADATIM_BAD_ARGUMENT, "16 bits");
  strides[0] = -1;
  expect_failure(gradatim_from_dlpack(&good, &described), GRADATIM_BAD_ARGUMENT, "contiguous");
}

TEST_F(CApi, KeepsHandlesOnSeparateThreadsApart) {
  const auto work = [&](std::array<float, 2>& noise) {
    gradatim_step* own = nullptr;
    ASSERT_EQ(gradatim_load(path.c_str(), &own), GRADATIM_OK);
    std::array<bool, 2> all = {true, true};
    const gradatim_tensor mask{all.data(), GRADATIM_BOOL, 1, kTwo.data()};
    const gradatim_tensor to = pair_at(noise.data());
    for (int i = 0; i < 200; ++i)
      EXPECT_EQ(gradatim_run(own, "noise", &mask, 1, &to, 1), GRADATIM_OK);
    EXPECT_STREQ(gradatim_last_error(), "");
    gradatim_free(own);
  };
  gradatim_load(nullptr, nullptr);
  std::array<std::array<float, 2>, 4> results{};
  {
    std::vector<std::jthread> threads;
    for (auto& result : results) threads.emplace_back(work, std::ref(result));
  }
  EXPECT_GT(results[0][0], 0);
  EXPECT_THAT(results, testing::Each(results[0]));
}

}  // namespace
}  // namespace gradatim
