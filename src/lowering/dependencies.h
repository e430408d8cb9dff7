// Which earlier commands each command must wait for, once memory is planned. Any order that
// respects these, with any overlap, does what the list does.
#pragma once

#include <map>

#include "base/small_vector.h"
#include "lowering/commands.h"

namespace gradatim::lowering {

// A command waits for those that
//   - write bytes that it uses, or read bytes that it writes. Two temporaries share bytes where the
//     arena reuses them. Inputs and outputs share none with another buffer that is written;
//   - may fail, print or exchange, if it does one of those too;
//   - may fail, if it stores to guarded memory or trusts that its indices were checked.
// It may be given a few more, which keeps the cost linear in the length of the list.
class Dependencies {
 public:
  explicit Dependencies(const CommandList& list);

  // Takes the list's own commands in order, under any rising numbers. Returns the numbers of those
  // that this one waits for directly, which stay valid until the next call.
  std::span<const int> add(const Command& command, int number);

 private:
  struct Access {
    int command;
    // Null for the whole buffer.
    const View* part = nullptr;
  };
  using Log = SmallVector<Access, 2>;

  // What a later access to a buffer may have to wait for.
  struct History {
    Log writes, reads;
    bool is_placed = false;
  };

  // The temporary that last lay in the arena from some offset up to `end`.
  struct Tenant {
    std::int64_t end;
    int buffer;
  };

  void wait_for(int command);
  void wait_for(const Log& earlier, const Access& access);
  void order_effects(const Command& command);
  void read(const View& view);
  void write(const View& view);
  Access access_to(const View& view) const;
  History& history_of(int buffer);
  void take_over_bytes(int buffer);
  void inherit(History& heir, History& previous);

  const CommandList& list_;
  std::vector<History> histories_;
  std::map<std::int64_t, Tenant> tenants_;
  int last_effect_ = -1;
  int last_check_ = -1;
  // Of the command that is being added.
  int number_ = -1;
  std::vector<int> found_;
};

}  // namespace gradatim::lowering
