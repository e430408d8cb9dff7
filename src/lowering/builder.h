// Adds buffers and commands to a list: for lowering, and for a back end that rewrites commands.
#pragma once

#include <functional>
#include <map>

#include "lowering/commands.h"

namespace gradatim::lowering {

class CommandBuilder {
 public:
  explicit CommandBuilder(CommandList& list);

  const CommandList& list() const { return list_; }

  // Each returns a dense view of a new buffer.
  View add_buffer(Buffer buffer, const ir::Type& type);
  View temporary(const ir::Type& type);
  // One element, seen through strides of 0.
  View constant(const ir::Type& type, const ir::Attribute& value);
  // A temporary with its axes in memory in this order, outermost first.
  View temporary(const ir::Type& type, const ir::Integers& order);

  // Whether `view` is the whole of a temporary buffer.
  bool is_whole_temporary(const View& view) const;

  // Commands added from now on are listed under this origin.
  void set_origin(const ir::Origin& origin) { origin_ = origin; }
  // The reference lasts until the next command is added.
  Command& add(Command::Operation operation, std::string name, std::int64_t flops = 0);
  Command& add(Command command);
  void add_scratch(Command& command, std::int64_t bytes);

  // Converts if the dtypes differ. Adds nothing if the elements are already there.
  void copy(const View& from, const View& to);
  // Into a dense temporary.
  View copied(const View& from);
  View dense(const View& view) { return view.is_dense() ? view : copied(view); }
  // `to` has extent 1 on `axis`.
  void sum(const View& from, int axis, const View& to);

 private:
  CommandList& list_;
  ir::Origin origin_;
  // Buffers, by the bits that they hold.
  std::map<std::int64_t, int> constants_;
};

// Replaces each command of the list, but not those of its bodies, by what `rule` adds.
void rewrite(CommandList& list, const std::function<void(CommandBuilder&, Command)>& rule);

}  // namespace gradatim::lowering
