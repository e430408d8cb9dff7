// Every call to the operating system that standard C++ cannot make.
#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace gradatim::os {

// Fresh pages, or null if there are none to be had.
void* map_pages(std::size_t size);
void unmap_pages(void* pages, std::size_t size);
// Asks for huge pages under a large block that is about to be filled, which saves most page faults.
void prefer_huge_pages(const void* block, std::size_t size);

template <class T>
void reserve_in_huge_pages(std::vector<T>& list, std::size_t count) {
  list.reserve(count);
  prefer_huge_pages(list.data(), count * sizeof(T));
}

// An exclusive lock on a file, which is made if it is missing. The lock ends with this object, or
// with the process however that ends.
class FileLock {
 public:
  // If another holder has it, calls `on_wait` and then waits. To give up instead, throw from there.
  FileLock(const std::filesystem::path& path, const std::function<void()>& on_wait);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  explicit FileLock(int file) : file_(file) {}

  int file_;
};

// While one lives, SIGINT, SIGTERM, SIGHUP and SIGUSR1 only ask the process to stop, and say so on
// stderr. A Ctrl-C that comes a second or more after the request ends it as usual.
class StopRequest {
 public:
  StopRequest();
  StopRequest(const StopRequest&) = delete;
  StopRequest& operator=(const StopRequest&) = delete;
  ~StopRequest();

  // The number of the first signal, or 0.
  static int signal();
};

// Returns once the file's contents are on the disk, or else says why they cannot be put there.
std::error_code sync_file(const std::filesystem::path& path);

// The value of an environment variable that is set and not empty.
std::optional<std::string> environment(const char* name);

// $XDG_CACHE_HOME or ~/.cache; nothing if the user has no home.
std::optional<std::filesystem::path> cache_home();

// How many processors the cgroup's quota pays for, if there is a quota.
std::optional<int> processor_quota();

using ProcessorSet = std::bitset<1024>;
// Those that this thread may run on: at least one.
ProcessorSet allowed_processors();
// Sets them, as far as the system lets it. New threads and processes inherit them.
void allow_processors(const ProcessorSet& processors);
std::string host_name();
// What a library's choices may depend on: the C library's version, the caches and the processors.
const std::string& describe_machine();

// Where PATH has this program, with links followed.
std::optional<std::filesystem::path> find_program(const std::string& name);

// A shared library, loaded for good. The first gives null unless the process has it already.
void* loaded_library(const char* name);
void* load_library(const std::filesystem::path& path);
// One whose symbols no other library can see.
void* load_private_library(const std::filesystem::path& path);
// The file that holds this code.
std::filesystem::path own_library();
// Null if there is none. It prefers a definition that the whole process shares.
void* find_symbol(void* library, const char* name);

// The least of the machine's memory and its cgroups' limits. `root` stands for "/".
std::int64_t memory_limit(const std::filesystem::path& root = "/");

// Hands the heap's free pages back to the system, where that can be done.
void trim_heap();

int process_id();
std::int64_t peak_resident_bytes();
bool stderr_is_terminal();

}  // namespace gradatim::os
