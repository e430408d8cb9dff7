// The packed operands of one list of commands, which its products share.
#pragma once

#include "lowering/builder.h"

namespace gradatim::cpu {

class SharedPacks {
 public:
  explicit SharedPacks(lowering::CommandBuilder& out) : out_(out) {}
  // For the body of a `repeat`, which is about to be added to the list of `outer`.
  SharedPacks(lowering::CommandBuilder& out, SharedPacks& outer, lowering::Repeat& repeat);

  // Whether every round of the loop around the list finds the same elements there.
  bool is_invariant(const lowering::View& view) const;

  // A recent copy like the one that `wanted` describes, of which only the type matters.
  std::optional<lowering::View> find(const lowering::Pack& wanted);
  // Otherwise adds the command: before the loop, if the matrix is invariant.
  lowering::View find_or_add(const lowering::Pack& wanted, const ir::Origin& origin);

  // A copy waits in memory for no more than so many commands.
  static constexpr std::size_t kPatience = 24;

 private:
  struct Entry {
    lowering::Pack pack;
    // The number of commands when it was last known to be current.
    std::size_t used;
  };

  lowering::View add_outside(lowering::Pack pack, const ir::Origin& origin);

  lowering::CommandBuilder& out_;
  SharedPacks* outer_ = nullptr;
  lowering::Repeat* repeat_ = nullptr;
  // For each of its bindings.
  std::vector<bool> is_invariant_;
  std::vector<Entry> entries_;
};

}  // namespace gradatim::cpu
