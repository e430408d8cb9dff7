#include "backends/cpu/load_products.h"

#include "backends/cpu/codegen/pack.h"
#include "backends/cpu/runtime/dnnl_microkernel.h"

namespace gradatim::cpu {

// Only the kernels that can be called are compiled.
MicrokernelPtr add_tiles(Loader& loader, const Tile& tile, std::int64_t columns, bool exact) {
  const bool has_full = columns >= tile.columns();
  const bool has_partial = !exact || columns % tile.columns() != 0;
  const KernelId full = loader.kernels.add(tile_kernel_source(tile, !has_full));
  const KernelId partial = loader.kernels.add(tile_kernel_source(tile, has_partial));
  return std::make_shared<Tiles>(tile.panels(), full, partial);
}

MicrokernelPtr add_bf16_microkernel(Loader& loader) {
  MicrokernelPtr& shared = loader.kernels.bf16_microkernel;
  if (!shared) shared = make_bf16_microkernel();
  return shared;
}

Packer add_packer(Loader& loader, Side side, bool along_depth, DType from, DType to, bool rounds) {
  using enum Packing::Pairs;
  const Packing packing{.from = from,
                        .rounds = rounds && to != DType::bf16,
                        .to = to,
                        .transposes = along_depth == (side == Side::right),
                        .pairs = to != DType::bf16 ? none
                                 : along_depth     ? within_lines
                                                   : across_lines,
                        .lanes = size_of(to) == 8 ? loader.target.lanes / 2 : loader.target.lanes};
  return {loader.kernels.add(pack_kernel_source(packing)), packing};
}

}  // namespace gradatim::cpu
