#include "export/step_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/block_reader.h"
#include "base/error.h"
#include "base/files.h"
#include "base/os.h"
#include "base/units.h"
#include "export/archive.h"
#include "export/check_graph.h"
#include "export/safetensors_header.h"
#include "ir/text.h"

namespace gradatim::gstep {
namespace {

constexpr const char* kManifestName = "manifest.json";
constexpr const char* kStateName = "state.safetensors";
constexpr std::int64_t kMaxManifestBytes = std::int64_t{64} << 20;
// The limit is for all the graphs together.
constexpr std::int64_t kMaxGraphBytes = std::int64_t{256} << 20;
constexpr std::int64_t kBlockBytes = std::int64_t{1} << 20;

std::string graph_name(std::size_t index) { return fmt::format("graphs/{}.ir", index); }

// Runs `action`, and puts `place` before any Error that it throws.
auto in(std::string_view place, auto action) {
  try {
    return action();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

void check_size(std::string_view what, std::int64_t bytes, std::int64_t limit) {
  if (bytes > limit)
    fail("its {} would take {} bytes, and the limit is {}", what, bytes, in_units(limit));
}

ir::Graph parse_graph(std::string_view text, const Manifest& manifest, std::size_t index) {
  return in(graph_name(index), [&] {
    ir::Graph graph = ir::parse(text);
    check_against(graph, manifest.graphs[index].signature);
    if (const int least = least_version(graph); least > manifest.version)
      fail("it has ops of version {}, but the manifest says version {}", least, manifest.version);
    check_recorded(graph);
    return graph;
  });
}

// ---- Reading

Manifest read_manifest(const archive::Reader& zip) {
  if (!zip.contains(kManifestName))
    fail("it is not a step file: it has no {} at its top", kManifestName);
  archive::Stream stream = zip.open(kManifestName);
  check_size("manifest", stream.size(), kMaxManifestBytes);
  const std::string text = stream.read_all();
  return in(kManifestName, [&] { return parse_manifest(text); });
}

std::vector<ir::Graph> read_graphs(const archive::Reader& zip, const Manifest& manifest) {
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < manifest.graphs.size(); ++i) {
    check_size("graphs", bytes += zip.open(graph_name(i)).size(), kMaxGraphBytes);
  }
  std::vector<ir::Graph> graphs;
  for (std::size_t i = 0; i < manifest.graphs.size(); ++i) {
    graphs.push_back(parse_graph(zip.open(graph_name(i)).read_all(), manifest, i));
  }
  return graphs;
}

// The positions of the manifest's state, in the order in which the file holds it.
std::vector<std::size_t> stored_order(const safetensors::Header& header, const Manifest& manifest) {
  std::vector<std::pair<std::int64_t, std::size_t>> starts;
  for (const StoredState& state : manifest.state) {
    const auto found = header.entries.find(state.spec.name);
    if (found == header.entries.end())
      fail("it lacks {:?}, which the manifest lists", state.spec.name);
    const safetensors::Entry& entry = found->second;
    if (entry.dtype != state.spec.dtype || entry.shape != state.spec.shape) {
      fail("{:?} is {:?} {}, but the manifest says {}", state.spec.name, entry.dtype_name,
           gradatim::to_string(entry.shape), ir::to_string(type_of(state.spec)));
    }
    starts.emplace_back(entry.begin, starts.size());
  }
  if (header.entries.size() != starts.size()) {
    fail("it has {} tensors, but the manifest lists {}", header.entries.size(), starts.size());
  }

  std::ranges::sort(starts);
  std::vector<std::size_t> order;
  for (const auto& [start, index] : starts) order.push_back(index);
  return order;
}

void skip(archive::Stream& stream, std::int64_t bytes) {
  std::vector<std::byte> block(kBlockBytes);
  for (; bytes > 0; bytes -= kBlockBytes)
    stream.read(std::span(block).first(std::min(bytes, kBlockBytes)));
}

std::vector<StoragePtr> read_state(const archive::Reader& zip, const Manifest& manifest,
                                   Data wanted) {
  archive::Stream stream = zip.open(kStateName);
  safetensors::Header header;
  const std::vector<std::size_t> order = in(kStateName, [&] {
    header =
        safetensors::read_header(std::bind_front(&archive::Stream::read, &stream), stream.size());
    return stored_order(header, manifest);
  });

  std::vector<StoragePtr> data(order.size());
  if (wanted == Data::only_check) {
    skip(stream, stream.size() - header.size);
    return data;
  }
  for (const std::size_t index : order) {
    const ir::Type type = type_of(manifest.state[index].spec);
    data[index] = std::make_shared<Storage>(type.bytes());
    const std::span bytes(data[index]->data(), data[index]->size());
    if (!bytes.empty()) stream.read(bytes);
    safetensors::normalize(type.dtype, bytes);
  }
  return data;
}

// ---- Writing

archive::Member text_member(std::string name, std::string text) {
  const std::int64_t size = std::ssize(text);
  return {std::move(name), size,
          [text = std::move(text)] { return std::as_bytes(std::span(text)); }};
}

// Hands out the header, and then one tensor after another.
struct StateBlocks {
  std::span<const std::byte> operator()() {
    if (!std::exchange(has_begun, true)) return std::as_bytes(std::span(header));
    if (tensor.is_done()) {
      const StoragePtr data = source(order[tensors_begun++]);
      tensor = BlockReader(data, data->size());
    }
    return tensor.next();
  }

  std::string header;
  std::vector<std::size_t> order;
  StateSource source;
  bool has_begun = false;
  std::size_t tensors_begun = 0;
  BlockReader tensor;
};

archive::Member state_member(const Manifest& manifest, const StateSource& source) {
  std::vector<safetensors::TensorInfo> tensors;
  std::int64_t bytes = 0;
  for (const StoredState& state : manifest.state) {
    tensors.push_back({state.spec.name, state.spec.dtype, state.spec.shape});
    bytes += type_of(state.spec).bytes();
  }
  StateBlocks blocks{safetensors::make_header(tensors, {{"format", "pt"}}),
                     safetensors::storage_order(tensors), source};
  bytes += std::ssize(blocks.header);
  return {kStateName, bytes, std::move(blocks)};
}

std::vector<archive::Member> members_for(const Manifest& manifest,
                                         const std::vector<const ir::Graph*>& graphs,
                                         const StateSource& source) {
  std::string json = print(manifest);
  check_size("manifest", std::ssize(json), kMaxManifestBytes);
  in(kManifestName, [&] { return parse_manifest(json); });
  std::vector<archive::Member> members = {text_member(kManifestName, std::move(json))};

  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < graphs.size(); ++i) {
    std::string text = ir::print(*graphs[i]);
    check_size("graphs", bytes += std::ssize(text), kMaxGraphBytes);
    parse_graph(text, manifest, i);
    members.push_back(text_member(graph_name(i), std::move(text)));
  }
  members.push_back(state_member(manifest, source));
  return members;
}

}  // namespace

Contents read(const std::filesystem::path& path, Data data) {
  return in("cannot load " + path.string(), [&] {
    const archive::Reader zip(path);
    Contents contents{read_manifest(zip)};
    contents.graphs = read_graphs(zip, contents.manifest);
    contents.data = read_state(zip, contents.manifest, data);
    return contents;
  });
}

void write(const std::filesystem::path& path, const Manifest& manifest,
           const std::vector<const ir::Graph*>& graphs, const StateSource& source) {
  replace_file(path, [&](const std::filesystem::path& temporary) {
    in("cannot write " + path.string(), [&] {
      archive::write(temporary, members_for(manifest, graphs, source));
      // Else a crash could leave the new name on a file whose contents never reached the disk.
      if (const std::error_code error = os::sync_file(temporary)) fail("{}", error.message());
    });
  });
}

}  // namespace gradatim::gstep
