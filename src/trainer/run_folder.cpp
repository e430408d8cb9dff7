#include "trainer/run_folder.h"

#include <fmt/format.h>

#include <cerrno>

#include "base/error.h"

namespace gradatim::trainer {

namespace fs = std::filesystem;

RunFolder::RunFolder(fs::path path, std::string product)
    : path_(std::move(path)), product_(std::move(product)) {
  std::error_code error;
  if (fs::exists(fs::symlink_status(product_path(), error))) {
    fail("{} already exists; move it away, or set output to another folder",
         product_path().string());
  }
  is_new_ = fs::create_directories(path_, error);
  if (error) {
    fail("cannot make the folder {}: {}; set output to another", path_.string(), error.message());
  }
}

RunFolder::~RunFolder() {
  std::error_code not_empty;
  if (is_new_) fs::remove(path_, not_empty);
}

void RunFolder::log(const Metrics& m) {
  if (!metrics_.is_open()) metrics_.open(metrics_path());
  metrics_ << fmt::format(
      R"({{"step": {}, "loss": {}, "grad_norm": {}, "lr": {}, "tokens": {}, "seconds": {:.6f}}})",
      m.step, m.loss, m.grad_norm, m.lr, m.tokens, m.seconds);
  metrics_ << '\n' << std::flush;
  if (!metrics_) {
    fail("cannot write {}: {}", metrics_path().string(), std::generic_category().message(errno));
  }
}

}  // namespace gradatim::trainer
