#include "compile/exported/checkpoints.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/os.h"
#include "compile/run/compute.h"
#include "compile/run/shards.h"
#include "export/checkpoint.h"

namespace gradatim::detail {
namespace {

namespace fs = std::filesystem;

// The ranks that save or load together, which may be just this process.
struct Writers {
  distributed::CommunicatorPtr ranks;

  int rank() const { return ranks ? ranks->rank() : 0; }
  int size() const { return ranks ? ranks->size() : 1; }
  void together(const std::string& doing, const std::function<void()>& work) const {
    ranks ? ranks->together(doing, work) : work();
  }
  std::vector<Hash> gather(const Hash& own) const {
    return ranks ? ranks->gather(own) : std::vector{own};
  }
};

void check(const std::error_code& error, const fs::path& folder) {
  if (error) fail("cannot write the checkpoint {}: {}", folder.string(), error.message());
}

void make_fresh(const fs::path& temporary, const fs::path& folder) {
  std::error_code error;
  if (exists(symlink_status(folder, error)))
    fail("{} already exists, and no checkpoint replaces another; choose a new name",
         folder.string());
  fs::remove_all(temporary, error);
  fs::create_directories(temporary, error);
  check(error, folder);
}

void publish(const fs::path& temporary, const fs::path& folder) {
  std::error_code error;
  fs::rename(temporary, folder, error);
  check(error, folder);
  check(os::sync_file(absolute(folder).parent_path()), folder);
}

[[noreturn]] void mismatch(const fs::path& folder, const std::string& fault) {
  fail("the checkpoint {} is not of this model and optimizer: {}", folder.string(), fault);
}

}  // namespace

void save_checkpoint(const fs::path& folder, const SharedState& state,
                     const ProgramOptions& options, const CheckpointOptions& contents) {
  // A path that ends in a slash.
  if (!folder.has_filename() && folder.has_relative_path())
    return save_checkpoint(folder.parent_path(), state, options, contents);
  const Writers job{options.communicator};
  const fs::path temporary = folder.string() + ".partial";
  ckpt::Manifest manifest;
  std::vector<StoragePtr> data;
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (!state.is_checkpointed(i)) continue;
    if (state.slot(i)->frozen && !contents.keep_frozen) {
      manifest.omitted.push_back(state.spec(i).name);
      continue;
    }
    const Tensor& value = state.slot(i)->current;
    const bool is_sharded = sharding_of(value, options).is_sharded;
    manifest.tensors.push_back({state.spec(i), is_sharded});
    data.push_back(is_sharded ? shard_of(value, job.ranks) : compute(value, options.threads));
  }
  const auto piece = [&](std::size_t i) {
    const ckpt::Entry& entry = manifest.tensors[i];
    const std::int64_t count = piece_of(entry, job.rank(), job.size()).count;
    return BlockReader(data[i], count * size_of(entry.spec.dtype));
  };

  const std::string doing = "saving the checkpoint " + folder.filename().string();
  job.together(doing, [&] {
    if (job.rank() == 0) make_fresh(temporary, folder);
  });
  try {
    Hash own;
    job.together(doing, [&] {
      if (!is_directory(temporary))
        fail("cannot see {}; all ranks must share that file system", temporary.string());
      own = write_rank(temporary, manifest.tensors, job.rank(), job.size(), piece);
    });
    manifest.rank_hashes = job.gather(own);
    job.together(doing, [&] {
      if (job.rank() != 0) return;
      for (const auto& [name, text] : contents.files)
        manifest.files[name] = ckpt::write_extra(temporary, name, text);
      write_manifest(temporary, manifest);
      publish(temporary, folder);
    });
  } catch (const Error&) {
    std::error_code ignored;
    if (job.rank() == 0) fs::remove_all(temporary, ignored);
    throw;
  }
}

void load_checkpoint(const fs::path& folder, const SharedState& state,
                     const ProgramOptions& options) {
  const Writers job{options.communicator};
  // Nothing is assigned until every rank has read everything.
  std::vector<StoragePtr> data(state.size());
  const auto is_sharded = [&](std::size_t i) {
    return sharding_of(state.slot(i)->current, options).is_sharded;
  };
  job.together("loading a checkpoint", [&] {
    ckpt::Reader reader(folder);
    std::map<std::string_view, const ckpt::Entry*> unused;
    for (const ckpt::Entry& entry : reader.manifest().tensors)
      unused.emplace(entry.spec.name, &entry);
    for (std::size_t i = 0; i < state.size(); ++i) {
      const TensorSpec& spec = state.spec(i);
      if (!state.is_checkpointed(i)) continue;
      if (std::ranges::count(reader.manifest().omitted, spec.name) > 0) {
        if (state.slot(i)->frozen) continue;
        mismatch(folder, fmt::format("it leaves out {:?}, which was frozen and is not", spec.name));
      }
      const auto found = unused.extract(spec.name);
      // Earlier releases saved no Tensor field.
      if (found.empty() && spec.kind == TensorKind::constant) continue;
      if (found.empty()) mismatch(folder, fmt::format("it lacks {:?}", spec.name));
      const ir::Type type = gstep::type_of(spec);
      if (const ir::Type stored = gstep::type_of(found.mapped()->spec); stored != type)
        mismatch(folder, fmt::format("{:?} is {} there, and {} here", spec.name, to_string(stored),
                                     to_string(type)));
      data[i] =
          std::make_shared<Storage>(is_sharded(i) ? shard_bytes(type, job.size()) : type.bytes());
      const std::int64_t first =
          is_sharded(i) ? job.rank() * ceil_div(type.numel(), job.size()) : 0;
      reader.read(*found.mapped(), first, {data[i]->data(), data[i]->size()});
    }
    if (!unused.empty())
      mismatch(folder, fmt::format("{:?} has no place here", unused.begin()->first));
  });
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (!data[i]) continue;
    Slot& slot = *state.slot(i);
    if (state.spec(i).kind == TensorKind::constant) {
      slot.current = make_leaf(type_of(slot.current), data[i]);
      // A step that was recorded once has captured the old value.
      advance_epoch();
    } else if (is_sharded(i)) {
      slot.current = sharded_snapshot(slot, {job.ranks, data[i]});
    } else {
      slot.assign(make_snapshot(slot.id, type_of(slot.current), data[i]));
    }
  }
}

}  // namespace gradatim::detail
