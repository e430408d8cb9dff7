#include "trainer/xla/xla_server.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/os.h"
#include "base/shape.h"

namespace gradatim::trainer {
namespace {

using nlohmann::json;

// Takes the module from the first message, and answers with why it cannot be loaded, if it cannot.
constexpr const char* kBootstrap = R"(# gradatim device=xla
import sys
sys.path[:] = filter(None, sys.path)  # A jax.py among the user's files is not JAX.
import json, os, signal, socket
# A scheduler signals every process of a job, and the trainer needs this one to save.
for name in "SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGTTOU":
    signal.signal(getattr(signal, name), signal.SIG_IGN)
# NumPy may load OpenMP, which would bind this thread, and so all of XLA's, to one place.
for name in "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY":
    os.environ.pop(name, None)
link = socket.socket(fileno=3)
link.set_inheritable(False)
stream = link.makefile("rwb")
source = json.loads(stream.read(int.from_bytes(stream.read(8), sys.byteorder)))
try:
    exec(compile(source, "gradatim_xla.py", "exec"))
except Exception as error:
    reply = json.dumps({"error": ascii(error)}).encode()
    link.sendall(len(reply).to_bytes(8, sys.byteorder) + reply)
else:
    _Server(stream, link.fileno()).serve()
)";

std::size_t bytes_of(DType dtype, const Shape& shape) { return numel(shape) * size_of(dtype); }

}  // namespace

XlaServer::XlaServer() {
  const std::string python = os::environment("GRADATIM_PYTHON").value_or("python3");
  try {
    python_.emplace(std::vector<std::string>{python, "-c", kBootstrap});
    send(xla_module(), {});
    const json ready = receive_header();
    if (ready.contains("error")) fail("{} says {}", python, ready["error"].get<std::string>());
  } catch (const Error& error) {
    fail(
        "device=xla needs a Python that has JAX, but {}. Install it with `pip install jax`, or "
        "\"jax[cuda12]\" for a GPU, or set GRADATIM_PYTHON to a Python that has it",
        error.what());
  }
}

XlaServer::Reply XlaServer::ask(std::string_view request, std::string_view text,
                                const std::vector<Tensor>& tensors) {
  // Whatever can fail on this side does so before half a message is sent.
  const std::vector<Tensor> values = evaluate(tensors);
  json types = json::array();
  for (const Tensor& x : values)
    types.push_back({{"dtype", to_string(x.dtype())}, {"shape", x.shape()}});
  // As bytes, since a path need not be UTF-8.
  const std::vector<std::uint8_t> bytes(text.begin(), text.end());

  json header;
  Reply reply;
  try {
    send({{"request", request}, {"text", bytes}, {"tensors", types}}, values);
    header = receive_header();
    for (const json& type : header.at("tensors")) reply.tensors.push_back(receive_tensor(type));
  } catch (const Error& error) {
    fail("the process that runs XLA is lost: {}", error.what());
  }
  if (header.contains("error")) {
    // A module has one flag for all its failures, so a bad index counts as a failed check.
    throw Error(header["error"].get<std::string>(), header.value("check_failed", false)
                                                        ? Error::Code::check_failed
                                                        : Error::Code::invalid);
  }
  reply.text = header.at("text");
  return reply;
}

void XlaServer::send(const json& header, const std::vector<Tensor>& tensors) {
  const std::string text = header.dump();
  const std::uint64_t size = text.size();
  python_->write(std::as_bytes(std::span(&size, 1)));
  python_->write(std::as_bytes(std::span(text)));
  for (const Tensor& x : tensors) {
    std::vector<std::byte> bytes(bytes_of(x.dtype(), x.shape()));
    x.copy_to(bytes.data(), x.numel(), x.dtype());
    python_->write(bytes);
  }
}

json XlaServer::receive_header() {
  std::uint64_t size = 0;
  python_->read(std::as_writable_bytes(std::span(&size, 1)));
  std::string text(size, '\0');
  python_->read(std::as_writable_bytes(std::span(text)));
  return json::parse(text);
}

Tensor XlaServer::receive_tensor(const json& type) {
  const DType dtype = parse_dtype(type.at("dtype").get<std::string>()).value();
  const auto shape = type.at("shape").get<Shape>();
  std::vector<std::byte> bytes(bytes_of(dtype, shape));
  python_->read(bytes);
  return from_bytes(bytes, dtype, shape);
}

}  // namespace gradatim::trainer
