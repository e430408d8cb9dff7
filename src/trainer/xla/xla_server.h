// A Python process that runs python/gradatim_xla.py, and the messages that it exchanges.
#pragma once

#include <gradatim/tensor.h>

#include <nlohmann/json.hpp>

#include "base/process.h"

namespace gradatim::trainer {

// The text of that file, which the build embeds.
std::string_view xla_module();

// A message is an 8-byte length, that many bytes of JSON, and the bytes of the tensors that the
// JSON lists.
class XlaServer {
 public:
  struct Reply {
    std::string text;
    std::vector<Tensor> tensors;
  };

  // Fails, saying what to install, unless that Python has JAX.
  XlaServer();

  // `request` is one that `_Server` answers. Its failure, or the end of the process, is an Error.
  Reply ask(std::string_view request, std::string_view text = "",
            const std::vector<Tensor>& tensors = {});

 private:
  void send(const nlohmann::json& header, const std::vector<Tensor>& tensors);
  nlohmann::json receive_header();
  Tensor receive_tensor(const nlohmann::json& type);

  std::optional<os::ChildProcess> python_;
};

}  // namespace gradatim::trainer
