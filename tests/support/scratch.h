#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "base/os.h"

namespace gradatim {

// A fixture that gives each test an empty folder.
class ScratchTest : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  // Writes a file under the folder.
  std::filesystem::path put(const std::filesystem::path& name, std::string_view bytes) const {
    std::filesystem::path path = folder / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  const std::filesystem::path folder = std::filesystem::temp_directory_path() /
                                       ("gradatim-scratch-" + std::to_string(os::process_id()));
};

}  // namespace gradatim
