// Finds the writes to parts of tensors. `x[i][:, a:b] = y` arrives as y laid over x[i], and that laid over x,
// each a new tensor. Here it is one write to x, through a path of views.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/fusion.h"
#include "ir/view_path.h"

namespace nvf {

TensorView* beneathAllViews(TensorView* tensor);

// A buffer's versions are its first tensor and the results of writes to it. All count as having the first's
// shape and type, even where the program writes to a permuted, reshaped or retyped view of the whole.
class BufferWrites {
 public:
  struct View {
    TensorView* version;
    ViewPath path;
  };

  struct Write {
    View base;              // What the expression takes, and returns changed.
    TensorView* buffer;     // The result itself if the base is only a part: that starts another buffer.
    const Expr* innermost;  // The Overlay, Scatter or AtenOp that has the new elements.
    ViewPath addressed;     // From the base's version to what `innermost` addresses.
    bool changes_nothing;   // `x[i] += y` ends by assigning x[i] to itself.
    bool leads_to_update = false;  // Of the input that is its buffer.
  };

  BufferWrites(const Fusion& fusion, SizeOracle& oracle);

  // The write that gives `result`, if it is best made in its buffer's memory.
  const Write* chosen(const TensorView* result) const;
  View viewOf(TensorView* tensor, bool through_copies = false) const;

 private:
  struct Usage {
    int writes = 0;
    int stored_versions = 0;  // Those that a scatter or a call gives, which are in memory in any case.
    std::unordered_set<const TensorView*> read_versions;
  };

  const Write* find(const TensorView* result) const;
  TensorView* bufferOf(TensorView* version) const;
  void add(TensorView* result, const View& base, const Expr& innermost, const ViewPath& addressed,
           bool changes_nothing = false);
  void addOverlay(const Expr& expr);
  void addScatter(const Expr& expr);
  void addCall(const Expr& expr);
  void countReads(const Fusion& fusion);

  SizeOracle& oracle_;
  std::unordered_map<const TensorView*, Write> writes_;   // By result.
  std::unordered_map<const TensorView*, Usage> buffers_;  // By first version.
};

}  // namespace nvf
