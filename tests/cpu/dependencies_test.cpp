// A command waits for all that it must, and for little else.
#include "lowering/dependencies.h"

#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

#include <bitset>

#include "backends/backend.h"
#include "cpu/llama.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "lowering/builder.h"
#include "oracle/dice.h"

namespace gradatim::lowering {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Predecessors = std::vector<std::vector<int>>;

Predecessors predecessors_in(const CommandList& list) {
  Dependencies dependencies(list);
  Predecessors all;
  for (const Command& command : list.commands) {
    const std::span<const int> found = dependencies.add(command, static_cast<int>(all.size()));
    all.emplace_back(found.begin(), found.end());
  }
  return all;
}

struct SmallList {
  View input(const ir::Type& type) {
    return out.add_buffer({.space = Buffer::Space::input, .at = inputs++, .is_guarded = true},
                          type);
  }
  void fill(const View& to) { out.copy(out.constant(to.type, 0.0), to); }

  CommandList list;
  CommandBuilder out{list};
  int inputs = 0;
};

TEST(Dependencies, LeaveTheColumnsOfAConcatApart) {
  SmallList small;
  const View whole = small.out.temporary({DType::f32, {4, 6}});
  small.fill(whole.sliced(1, 0, 3, 1));
  small.fill(whole.sliced(1, 3, 3, 1));
  small.out.copied(whole.sliced(1, 4, 1, 1));
  small.out.copied(whole);
  plan_memory(small.list);
  // The last takes over the bytes of the one before.
  EXPECT_THAT(predecessors_in(small.list),
              ElementsAre(IsEmpty(), IsEmpty(), ElementsAre(1), ElementsAre(0, 1, 2)));
}

TEST(Dependencies, KeepEffectsInOrderAndStoresAfterChecks) {
  SmallList small;
  const View flag = small.input({DType::boolean, {}});
  const View x = small.input({DType::f32, {4}});
  const View indices = small.input({DType::i64, {4}});
  const View result = small.out.add_buffer({.space = Buffer::Space::output}, x.type);
  small.out.add(Print{x}, "print");
  small.out.add(Check{flag}, "check");
  small.out.add(Collective{Collective::Kind::exchange, x}, "exchange");
  small.out.add(Gather{x, indices, result, 0, /*has_checked=*/true}, "gather");
  small.fill(small.input(x.type));
  EXPECT_THAT(predecessors_in(small.list), ElementsAre(IsEmpty(), ElementsAre(0), ElementsAre(1),
                                                       ElementsAre(1), ElementsAre(1)));
}

// Every two commands that touch one byte of the arena, and not just to read it, keep their order.
TEST(Dependencies, CoverEveryConflictInRandomLists) {
  constexpr int kCommands = 150;
  using Bytes = std::bitset<1 << 14>;
  for (int seed = 0; seed < 12; ++seed) {
    oracle::Dice dice(seed);
    SmallList small;
    std::vector<View> alive(1 + seed % 4 * 2);
    const auto some_of = [&](View& view, std::int64_t rows, std::int64_t columns) {
      if (view.type.shape.empty() || dice.below(seed % 2 == 0 ? 4 : 60) == 0)
        view = small.out.temporary({DType::u8, {4 + dice.below(5), 4 + dice.below(5)}});
      if (dice.below(seed % 2 == 0 ? 3 : 50) == 0) return view;
      return view.sliced(0, dice.below(view.type.shape[0] - rows + 1), rows, 1)
          .sliced(1, dice.below(view.type.shape[1] - columns + 1), columns, 1);
    };
    for (int i = 0; i < kCommands; ++i) {
      const View from = some_of(alive[dice.below(std::ssize(alive))], 1, 1 + dice.below(4));
      const View to = some_of(alive[dice.below(std::ssize(alive))], 1 + dice.below(4), 1);
      small.out.add(Cumsum{from, to, 0}, "any");
    }
    plan_memory(small.list);

    const auto bytes_of = [&](const View& view) {
      Bytes bytes;
      const std::int64_t first = small.list.buffers[view.address.buffer].at + view.address.offset;
      for (std::int64_t row = 0; row < view.type.shape[0]; ++row) {
        for (std::int64_t column = 0; column < view.type.shape[1]; ++column)
          bytes.set(first + row * view.strides[0] + column);
      }
      return bytes;
    };
    const Predecessors direct = predecessors_in(small.list);
    std::vector<std::bitset<kCommands>> follows(kCommands);
    std::vector<Bytes> read, written;
    for (int i = 0; i < kCommands; ++i) {
      const auto& command = std::get<Cumsum>(small.list.commands[i].operation);
      read.push_back(bytes_of(command.operand));
      written.push_back(bytes_of(command.result));
      for (const int earlier : direct[i]) (follows[i] |= follows[earlier]).set(earlier);
      for (int earlier = 0; earlier < i; ++earlier) {
        if (follows[i][earlier]) continue;
        ASSERT_TRUE(((read[i] | written[i]) & written[earlier]).none() &&
                    (written[i] & read[earlier]).none())
            << "seed " << seed << ": " << i << " must wait for " << earlier;
      }
    }
  }
}

// Always takes the latest command that has nothing left to wait for.
void put_in_worst_order(CommandList& list) {
  const Predecessors direct = predecessors_in(list);
  std::vector<bool> has_run(direct.size());
  std::vector<Command> reordered;
  while (reordered.size() < direct.size()) {
    std::size_t next = direct.size() - 1;
    while (has_run[next] || !std::ranges::all_of(direct[next], [&](int i) { return has_run[i]; }))
      --next;
    has_run[next] = true;
    reordered.push_back(list.commands[next]);
  }
  list.commands = std::move(reordered);
}

// The outputs and then the inputs, after one run on made-up inputs.
std::vector<std::vector<std::byte>> run_fused(const ir::Graph& fused, int threads, bool reorders) {
  const auto backend = backends::backend_for(Device::cpu(), threads);
  CommandList list = backends::commands_for(*backend, fused).list;
  if (reorders) put_in_worst_order(list);
  const backends::Loaded loaded = backend->load(list);

  oracle::Dice dice(0);
  const auto allocate = [&](const std::vector<ir::Value>& values) {
    std::vector<StoragePtr> storages;
    for (const ir::Value value : values) {
      ir::Array array = ir::Array::of(fused.type(value));
      const double unit = is_floating(array.type.dtype) ? 0.01 : 1;
      for (std::int64_t i = 0; i < array.type.numel(); ++i) array.set_real(i, unit * dice.below(8));
      storages.push_back(copy_of(Storage(array.bytes), nullptr));
    }
    return storages;
  };
  const std::vector<StoragePtr> inputs = allocate(fused.inputs());
  std::vector<StoragePtr> all = allocate(fused.outputs());
  loaded.program->run(inputs, all, Storage(list.arena_bytes + loaded.scratch_bytes), {});
  all.insert(all.end(), inputs.begin(), inputs.end());
  std::vector<std::vector<std::byte>> results;
  for (const StoragePtr& x : all) results.emplace_back(x->data(), x->data() + x->size());
  return results;
}

// This fails if a task touches memory that its command does not list.
void expect_same_in_any_order(const auto& step) {
  const ir::Graph fused = ir::parse(step.ir("fused"));
  const int threads = step.report().threads;
  EXPECT_TRUE(run_fused(fused, threads, false) == run_fused(fused, threads, true));
}

TEST(Dependencies, LetATransformerRunInTheWorstOrder) {
  nn::LlamaForCausalLM model(llama_for_threads());
  AdamW optimizer(model, {.clip = 1});
  for (const DType precision : {DType::f32, DType::bf16}) {
    auto step =
        compile([&](const Tensor& ids) { optimizer.update(grad(model.loss(ids, ids), model)); },
                {.threads = 4, .precision = precision});
    step.prepare(zeros({2, 96}, DType::i64));
    expect_same_in_any_order(step);
  }
}

TEST(Dependencies, LetConvolutionsRunInTheWorstOrder) {
  auto step = compile(
      [](const Tensor& x, const Tensor& v, const Tensor& w) {
        const Tensor hidden = max_pool2d(tanh(conv2d(x, v)), {2, 2});
        return grad(sum(square(conv2d(hidden, w))), {x, v, w});
      },
      {.threads = 4});
  step.prepare(zeros({4, 3, 22, 22}), zeros({16, 3, 3, 3}), zeros({8, 16, 3, 3}));
  expect_same_in_any_order(step);
}

}  // namespace
}  // namespace gradatim::lowering
