#include <gmock/gmock.h>

#include <filesystem>
#include <string>

int main(int argc, char** argv) {
  // A death test starts this program anew, so that the driver is not yet initialized. It does not
  // search the PATH, so it needs the program's whole path.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  argv[0] = program.data();
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
