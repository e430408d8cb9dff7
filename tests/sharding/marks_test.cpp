// mark_sharding on one device.
#include "base/files.h"
#include "export/fixture.h"
#include "export/step_file.h"
#include "ir/text.h"

namespace gradatim {
namespace {

using testing::AllOf;
using testing::UnorderedElementsAre;

Mesh mesh() { return {{"data", 2}, {"fsdp", 2}, {"tensor", 3}}; }

Tensor nested(const Tensor& x) {
  return mark_sharding(x, mesh(), {{"data", "fsdp"}, none, "tensor"});
}

void add_marks(const ir::Graph& graph, bool is_backward, std::set<std::string>& found) {
  for (const ir::Op& op : graph.ops()) {
    const bool goes_back = is_backward || op.origin.phase == Phase::backward;
    if (op.body) add_marks(op.body->graph, goes_back, found);
    if (op.kind != ir::OpKind::mark_sharding) continue;
    EXPECT_EQ(op.attributes.text("mesh"), "data:2,fsdp:2,tensor:3");
    found.insert((goes_back ? "backward " : "forward ") + op.attributes.text("spec"));
  }
}

std::set<std::string> marks_in(const std::string& text) {
  std::set<std::string> found;
  add_marks(ir::parse(text), false, found);
  return found;
}

using Function = std::function<Tensor(const Tensor&)>;

Function gradient_of(const Function& function) {
  return [function](const Tensor& x) { return grad(sum(sin(function(x))), x); };
}

Function in_scan(const Function& function) {
  return [function](const Tensor& x) {
    const auto cell = [&](const Tensor& h, std::tuple<>) { return std::pair(function(h), h); };
    return scan(cell, x, {}, {.length = 2}).first;
  };
}

using Mark = StepFileTest;

TEST_F(Mark, ReachesTheGradientFromAnyBodyAndChangesNoValue) {
  const std::vector<Function (*)(const Function&)> wrappers = {
      [](const Function& f) { return f; },
      [](const Function& f) { return Function(checkpoint(Function(f))); },
      [](const Function& f) { return Function(assume_pure(Function(f))); }, in_scan};
  const Tensor x = wavy({4, 2, 3});
  for (const auto& wrap : wrappers) {
    ExportedStep step =
        through_file(gradient_of(wrap([](const Tensor& h) { return tanh(nested(h)); })), x);
    EXPECT_THAT(marks_in(step.ir("recorded")),
                UnorderedElementsAre("forward data+fsdp,_,tensor", "backward data+fsdp,_,tensor"));
    auto plain = compile(gradient_of(wrap([](const Tensor& h) { return tanh(h); })));
    EXPECT_EQ(values(step(x)[0]), values(plain(x)));
    EXPECT_EQ(step.prepare().calls, plain.report().calls);
    EXPECT_EQ(step.prepare().peak_bytes(), plain.report().peak_bytes());
  }
}

struct SplitLinear : nn::Module<SplitLinear> {
  nn::EinsumLinear inner{3, 6};
  void fields(auto& visit) { visit("inner", inner); }
  Tensor forward(const Tensor& x) {
    return linear(x, mark_sharding(inner.weight, mesh(), {"tensor"}), inner.bias);
  }
};

TEST_F(Mark, SurvivesPureModules) {
  nn::PureModule<nn::EinsumLinear> first(3, 3);
  nn::PureModule<SplitLinear> second;
  auto step = compile([&](const Tensor& x) {
    return grad(sum(sin(second(nested(first(x))))), {first.weight, second.inner.weight});
  });
  step.prepare(ones({4, 2, 3}));
  const std::string recorded = step.ir("recorded");
  EXPECT_THAT(marks_in(recorded),
              UnorderedElementsAre("forward data+fsdp,_,tensor", "backward data+fsdp,_,tensor",
                                   "forward tensor,_", "backward tensor,_"));
  // A reshape that joined the leading axes would lose their sharding.
  EXPECT_THAT(recorded, testing::Not(testing::HasSubstr("f32[8,")));
}

TEST_F(Mark, IsPartOfAPureFunctionsSignature) {
  const auto mark = assume_pure(
      [](const Tensor& x, const ShardingSpec& spec) { return mark_sharding(x, mesh(), spec); });
  auto step = compile(
      [&](const Tensor& x) { return mark(mark(x, ShardingSpec{"data"}), ShardingSpec{"fsdp"}); });
  step.prepare(ones({2}));
  EXPECT_THAT(marks_in(step.ir("recorded")), UnorderedElementsAre("forward data", "forward fsdp"));
}

TEST_F(Mark, AloneMakesAFileOfTheSecondVersion) {
  through_file(in_scan([](const Tensor& x) { return tanh(x); }), ones({4, 2, 3}));
  EXPECT_EQ(gstep::read(path).manifest.version, 1);
  through_file(in_scan(nested), ones({4, 2, 3}));
  gstep::Contents contents = gstep::read(path);
  EXPECT_EQ(contents.manifest.version, 2);

  contents.manifest.version = 1;
  EXPECT_THAT([&] { gstep::write(path, contents.manifest, {contents.graphs.data()}, {}); },
              fails_with("ops of version 2"));
}

TEST_F(Mark, NamesTheAxisAndTheShapeOfABadSpec) {
  const auto marking = [](const ShardingSpec& spec, const Mesh& over = mesh()) {
    return [=] { mark_sharding(ones({6, 4}), over, spec); };
  };
  const auto names = [](const char* axis, const char* fault) {
    return AllOf(fails_with(axis), fails_with("[6,4]"), fails_with(fault));
  };
  EXPECT_THAT(marking({"model"}), names("model", "use one of the mesh's axes"));
  EXPECT_THAT(marking({none, "tensor"}), names("tensor", "4 is no multiple of 3"));
  EXPECT_THAT(marking({{"data", "fsdp"}}), names("fsdp", "6 is no multiple of 4"));
  EXPECT_THAT(marking({"data", "data"}), names("data", "only once"));
  EXPECT_THAT(marking({none, none, "data"}), names("data", "has 3 entries"));
  EXPECT_THAT(marking({}, {{"a", 2}, {"a", 2}}), fails_with("two axes named \"a\""));
  EXPECT_THAT(marking({}, {{"a,b", 2}}), fails_with("must be named by a letter"));
  EXPECT_THAT(marking({}, {{"a", 0}}), fails_with("has the size 0"));
}

}  // namespace
}  // namespace gradatim
