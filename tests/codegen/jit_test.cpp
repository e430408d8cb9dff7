// Targets, loading, and the caches in memory and on disk.
#include <gmock/gmock.h>

#include <fstream>
#include <iostream>
#include <thread>

#include "base/disk_cache.h"
#include "base/files.h"
#include "base/os.h"
#include "codegen/bare_kernels.h"

namespace gradatim::cpu {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

int call(void* kernel) { return reinterpret_cast<int (*)()>(kernel)(); }

TEST(Targets, ANameCapsTheChoice) {
  EXPECT_EQ(best_target_up_to("portable").lanes, 4);
  EXPECT_LE(best_target_up_to("avx2").lanes, 8);
  EXPECT_EQ(best_target_up_to("avx512").name, supported_targets().front().name);
}

TEST(Targets, AnUnknownNameIsRefused) {
  EXPECT_THAT([] { best_target_up_to("sse9"); },
              ThrowsMessage<Error>(HasSubstr("GRADATIM_TARGET is 'sse9'; set it to avx512, avx2")));
}

TEST(Targets, Avx512CodeUsesWholeRegisters) {
  const Target target = supported_targets().front();
  if (target.name != "avx512") GTEST_SKIP() << "this processor lacks AVX-512";
  const KernelSource source = bare_kernel({ir::OpKind::sqrt, DType::f32, DType::f32}, target.lanes);
  // The encoding of vsqrtps on zmm registers.
  EXPECT_THAT(compile_object(source, target), HasSubstr("\x62\xf1\x7c\x48\x51"));
}

TEST(Jit, EqualKeysShareOneKernel) {
  const std::vector sources = {returning(1), returning(2), returning(1)};
  const LoadedKernels first = load_kernels(sources, 2);
  EXPECT_EQ(first.distinct, 2);
  EXPECT_EQ(call(first.addresses[0]), 1);
  EXPECT_EQ(call(first.addresses[1]), 2);
  EXPECT_EQ(first.addresses[2], first.addresses[0]);

  const LoadedKernels second = load_kernels(sources, 2);
  EXPECT_EQ(second.compiled, 0);
  EXPECT_EQ(second.addresses, first.addresses);
}

TEST(Jit, ThreadsLoadTheSameKernelsAtOnce) {
  std::vector<KernelSource> sources;
  for (int i = 100; i < 110; ++i) sources.push_back(returning(i));
  LoadedKernels theirs;
  std::thread other([&] { theirs = load_kernels(sources, 2); });
  const LoadedKernels ours = load_kernels(sources, 2);
  other.join();
  EXPECT_EQ(ours.addresses, theirs.addresses);
  EXPECT_EQ(call(ours.addresses.back()), 109);
}

TEST(Jit, BadIrThrowsFromAnyThread) {
  const std::vector sources = {returning(3), malformed(), returning(4)};
  EXPECT_THAT([&] { load_kernels(sources, 2); }, ThrowsMessage<Error>(HasSubstr("terminator")));
}

TEST(Jit, AMissingFunctionIsNamedEveryTime) {
  const std::vector sources = {calling("no_such_function")};
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT([&] { load_kernels(sources, 1); },
                ThrowsMessage<Error>(HasSubstr("no_such_function")));
  }
}

class DiskCache : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  static void overwrite(const fs::path& path, const std::string& contents) {
    std::ofstream(path, std::ios::binary) << contents;
  }

  // Loads a kernel in a new process, which must then print what `pattern` matches.
  static void expect_of_new_process(
      const fs::path& cache, const char* pattern, const std::function<void()>& prepare = [] {}) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto child = [&] {
      prepare();
      setenv("GRADATIM_CACHE_DIR", cache.c_str(), /*overwrite=*/1);
      const std::vector sources = {returning(41), returning(42)};
      const LoadedKernels loaded = load_kernels(sources, 1);
      std::cerr << "compiled " << loaded.compiled << ", returned " << call(loaded.addresses[1]);
      std::_Exit(0);
    };
    EXPECT_EXIT(child(), testing::ExitedWithCode(0), pattern);
  }

  // A new process runs the test from its start, so it must find its parent's folder.
  static fs::path shared_folder() {
    const fs::path unique =
        fs::temp_directory_path() / ("gradatim-cache-" + std::to_string(os::process_id()));
    setenv("DISK_CACHE_TEST_FOLDER", unique.c_str(), /*overwrite=*/0);
    return *os::environment("DISK_CACHE_TEST_FOLDER");
  }

  fs::path folder = shared_folder();
  Hash key = hash_bytes("key");
};

TEST_F(DiskCache, ALaterProcessCompilesNothing) {
  expect_of_new_process(folder, "^compiled 2, returned 42$");
  expect_of_new_process(folder, "^compiled 0, returned 42$");
}

TEST_F(DiskCache, ADamagedEntryIsRebuilt) {
  expect_of_new_process(folder, "^compiled 2, returned 42$");
  expect_of_new_process(folder, "^compiled 1, returned 42$", [&] {
    fs::resize_file(fs::directory_iterator(folder / "kernels")->path(), 200);
  });
  expect_of_new_process(folder, "^compiled 0, returned 42$");
}

TEST_F(DiskCache, AFolderThatCannotBeMadeGivesOneWarning) {
  overwrite(folder / "file", "");
  expect_of_new_process(
      folder / "file",
      "^gradatim: warning: [^\n]*GRADATIM_CACHE_DIR[^\n]*\ncompiled 2, returned 42$");
}

TEST_F(DiskCache, EveryChangedByteAndEveryTruncationIsAMiss) {
  gradatim::DiskCache cache("kernel", folder);
  const std::string object("machine\ncode\0", 13);
  cache.write(key, object);
  ASSERT_EQ(cache.read(key), object);

  const std::string entry = read_file(cache.entry_path(key));
  for (std::size_t i = 0; i < entry.size(); ++i) {
    std::string changed = entry;
    changed[i] ^= 1;
    for (const std::string& damaged : {changed, entry.substr(0, i)}) {
      overwrite(cache.entry_path(key), damaged);
      ASSERT_EQ(cache.read(key), std::nullopt) << "at byte " << i;
    }
  }
}

TEST_F(DiskCache, AnotherKernelsEntryOrAFolderIsAMiss) {
  gradatim::DiskCache cache("kernel", folder);
  const Hash other = hash_bytes("other");
  cache.write(other, "code");
  fs::rename(cache.entry_path(other), cache.entry_path(key));
  fs::create_directory(cache.entry_path(other));
  EXPECT_EQ(cache.read(key), std::nullopt);
  EXPECT_EQ(cache.read(other), std::nullopt);
}

TEST_F(DiskCache, StaysWithinItsCapacityAndKeepsWhatIsInUse) {
  constexpr int kEntries = 16;
  gradatim::DiskCache cache("kernel", folder, kEntries * 4096);
  overwrite(folder / "notes.txt", "not an entry");
  cache.write(key, "in use");
  for (int i = 0; i < 3 * kEntries; ++i) {
    const Hash unused = hash_bytes(std::to_string(i));
    cache.write(unused, "unused");
    // The clock of a file system may be too coarse to order these writes.
    fs::last_write_time(cache.entry_path(unused),
                        fs::file_time_type::clock::now() - std::chrono::minutes(1));
    if (i == 0) {
      fs::last_write_time(cache.entry_path(key),
                          fs::file_time_type::clock::now() - std::chrono::hours(1));
    }
    ASSERT_EQ(cache.read(key), "in use");
    ASSERT_LE(std::distance(fs::directory_iterator(folder), {}), kEntries + 1);
  }
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
}

}  // namespace
}  // namespace gradatim::cpu
