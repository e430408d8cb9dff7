#include "trainer/xla/xla_runner.h"

#include <fmt/format.h>

#include <ostream>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/os.h"
#include "trainer/xla/xla_server.h"

namespace gradatim::trainer {
namespace {

// A temporary folder, removed with this object.
struct Scratch {
  explicit Scratch(const std::filesystem::path& parent)
      : path(parent / fmt::format(".xla-{}", os::process_id())) {
    std::error_code error;
    create_directory(path, error);
    if (error) fail("cannot make {}: {}", path.string(), error.message());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    remove_all(path, ignored);
  }

  std::filesystem::path path;
};

}  // namespace

void check_for_jax() { const XlaServer server; }

Mesh default_mesh(Sharding sharding) {
  if (sharding == Sharding::none) return {};
  return {
      {sharding == Sharding::zero3 ? "fsdp" : "data", std::stoll(XlaServer().ask("count").text)}};
}

void write_stablehlo(ExportedStep& step, const std::filesystem::path& folder) {
  for (std::size_t graph = 0; graph < step.signatures().size(); ++graph) {
    const std::string text = step.ir("stablehlo", graph);
    write_file(folder / fmt::format("step.{}.mlir", graph),
               [&](std::ostream& out) { out << text; });
  }
}

struct XlaRunner::Session {
  explicit Session(ExportedStep& exported) : step(exported) {}

  ExportedStep& step;
  XlaServer server;
  std::string devices;
  // The state that is newer on the devices than in `step`.
  std::set<std::string> changed;
};

XlaRunner::XlaRunner(ExportedStep& step, const std::filesystem::path& folder)
    : session_(std::make_unique<Session>(step)) {
  const Scratch scratch(folder);
  step.save(scratch.path / "step.gstep");
  write_stablehlo(step, scratch.path);
  session_->devices = session_->server.ask("load", scratch.path.string()).text;
}

XlaRunner::~XlaRunner() = default;

std::string XlaRunner::devices() const { return session_->devices; }

std::vector<Tensor> XlaRunner::run(std::string_view entry, const std::vector<Tensor>& arguments) {
  XlaServer::Reply reply = session_->server.ask("run", entry, arguments);
  const Signature& ran = session_->step.signatures().at(std::stoul(reply.text));
  session_->changed.insert(ran.writes.begin(), ran.writes.end());
  return std::move(reply.tensors);
}

void XlaRunner::write_state(std::string_view name, const Tensor& value) {
  session_->server.ask("write", name, {value});
  session_->changed.emplace(name);
}

void XlaRunner::fetch_state() {
  for (const std::string& name : session_->changed)
    session_->step.write_state(name, session_->server.ask("read", name).tensors.at(0));
  session_->changed.clear();
}

}  // namespace gradatim::trainer
