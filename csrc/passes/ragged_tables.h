// What the lowering of ragged ops derives from one vector of offsets, all on the device.
#pragma once

#include <map>

#include "ir/fusion.h"

namespace nvf {

class RaggedTables {
 public:
  explicit RaggedTables(TensorView* offsets);

  TensorView* starts() const { return starts_; }
  TensorView* extents();
  // For each of `total` elements, its component and its position there.
  TensorView* components(const Sym& total);
  TensorView* positions(const Sym& total);

  // Reduces the first `longest` elements of each component of `data`. Long components are cut into chunks
  // first, so that the work is spread evenly whatever the extents are.
  std::vector<TensorView*> reduce(Reduce::Kind kind, TensorView* data, int axis, const Sym& longest);

 private:
  struct Windows {
    TensorView* starts;
    TensorView* lengths;
  };
  struct Chunks {
    Windows in_data;        // For each chunk. Some are empty.
    Windows by_component;   // Among the chunks.
    TensorView* component;  // Of each chunk.
  };

  Sym count() const { return offsets_->numel() - 1; }
  TensorView* componentAt(const Sym& places, int64_t chunk) const;
  const Chunks& chunks(const Sym& total, const Sym& longest, int64_t size);

  TensorView* offsets_;
  TensorView* starts_;
  std::map<std::string, TensorView*> components_;
  std::map<std::string, Chunks> chunks_;
};

}  // namespace nvf
