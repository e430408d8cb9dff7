#include "export/check_graph.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "target.h"

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace gradatim;
  const auto graph =
      attempt([&] { return ir::parse({reinterpret_cast<const char*>(data), size}); });
  if (!graph) return 0;

  ir::verify(*graph);
  const std::string text = ir::print(*graph);
  require(ir::print(ir::parse(text)) == text);
  attempt([&] { return gstep::check_recorded(*graph), true; });
  return 0;
}
