// `x[i][:, a:b] = y` arrives as y laid over x[i], and that laid over x: each a new tensor. Here it becomes
// one scatter into x, whose table the segmenter can leave in x's memory.
#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "ir/rewriter.h"
#include "ir/view_path.h"
#include "ops/alias.h"
#include "ops/arithmetic.h"
#include "passes/matching.h"
#include "passes/passes.h"

namespace nvf {
namespace {

// A buffer's versions are its first tensor and the results of writes to it. All count as having the first's
// shape and type, even where the program writes to a permuted, reshaped or retyped view of the whole.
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
};

struct Buffer {
  int writes = 0;
  int stored_versions = 0;  // Those that a scatter or a call gives, which are in memory in any case.
  std::unordered_set<const TensorView*> read_versions;
  bool is_updated_input = false;

  // A few overlays are better left to fuse into one kernel. Many copy the buffer again and again.
  bool gainsFromScatters() const {
    constexpr int kMostFusedWrites = 16;
    constexpr size_t kMostFusedReadVersions = 6;
    return is_updated_input || stored_versions > 1 || writes > kMostFusedWrites ||
           read_versions.size() > kMostFusedReadVersions;
  }
};

TensorView* beneathAllViews(TensorView* tensor) {
  while (tensor->definition() != nullptr && tensor->definition()->returnsViews()) {
    tensor = tensor->definition()->tensorInput();
  }
  return tensor;
}

class WriteFinder {
 public:
  WriteFinder(const Fusion& fusion, SizeOracle& oracle) : oracle_(oracle) {
    for (const Expr* expr : fusion.exprs()) {
      if (expr->is<Overlay>()) {
        addOverlay(*expr);
      } else if (expr->is<Scatter>()) {
        addScatter(*expr);
      } else if (expr->is<AtenOp>()) {
        addCall(*expr);
      }
    }
    countReads(fusion);
    for (const Update& update : fusion.updates()) {
      const Write* write = find(viewOf(update.value).version);
      if (write != nullptr && write->buffer == update.target) {
        buffers_[update.target].is_updated_input = true;
      }
    }
  }

  // The write that gives `result`, if it is to go into its buffer.
  const Write* chosen(const TensorView* result) const {
    const Write* write = find(result);
    return write != nullptr && write->buffer != result && buffers_.at(write->buffer).gainsFromScatters()
               ? write
               : nullptr;
  }

  View viewOf(TensorView* tensor, bool through_copies = false) const {
    std::vector<const Expr*> views;
    for (const Expr* expr = tensor->definition(); expr != nullptr; expr = tensor->definition()) {
      const bool copies = through_copies && expr->is<Cast>() && expr->tensorInput() != nullptr &&
                          expr->tensorInput()->dtype() == tensor->dtype();
      if (!copies && !expr->is<Permute, Reshape, Slice, Bitcast>()) {
        break;
      }
      views.push_back(expr);
      tensor = expr->tensorInput();
    }
    const Write* write = find(tensor);
    View view{tensor,
              write != nullptr && write->buffer != tensor ? write->base.path : ViewPath(tensor->shape())};
    for (const Expr* expr : std::views::reverse(views)) {
      const Shape& shape = expr->output()->shape();
      if (expr->is<Permute>()) {
        view.path.append({*expr->as<Permute>(), shape}, oracle_);
      } else if (expr->is<Slice>()) {
        view.path.append({*expr->as<Slice>(), shape}, oracle_);
      } else if (expr->is<Reshape>()) {
        view.path.append({Reshape{}, shape}, oracle_);
      }
    }
    return view;
  }

 private:
  const Write* find(const TensorView* result) const {
    const auto found = writes_.find(result);
    return found == writes_.end() ? nullptr : &found->second;
  }

  TensorView* bufferOf(TensorView* version) const {
    const Write* write = find(version);
    return write != nullptr ? write->buffer : version;
  }

  void add(TensorView* result, const View& base, const Expr& innermost, const ViewPath& addressed,
           bool changes_nothing = false) {
    if (result->isEmpty() || result->dtype() == DataType::Opaque || result->declared.on_host) {
      return;
    }
    TensorView* buffer = base.path.coversAll() ? bufferOf(base.version) : result;
    writes_.emplace(result, Write{base, buffer, &innermost, addressed, changes_nothing});
    if (buffer != result) {
      buffers_[buffer].writes += changes_nothing ? 0 : 1;
      buffers_[buffer].stored_versions += innermost.is<Overlay>() ? 0 : 1;
    }
  }

  void addOverlay(const Expr& expr) {
    TensorView* under = expr.tensorInput(1);
    const auto is_cat = [&] {
      return definedBy<Overlay>(under) != nullptr && find(under) == nullptr &&
             under->definition()->origin() == expr.origin();
    };
    if (under == nullptr || is_cat()) {
      return;
    }
    const auto& [axis, start, step] = *expr.as<Overlay>();
    const View base = viewOf(under);
    ViewPath part = base.path;
    part.append({Slice{axis, start, step}, expr.tensorInput()->shape()}, oracle_);

    const View source = viewOf(expr.tensorInput(), true);
    if (const Write* inner = find(source.version);
        inner != nullptr && inner->base.version == base.version && !inner->innermost->is<AtenOp>()) {
      ViewPath rewritten = source.path;
      if (inner->buffer == source.version) {
        rewritten = inner->base.path;
        rewritten.append(source.path, oracle_);
      }
      // Were the source only a part of the inner result, some of what that wrote might be left out.
      const bool has_all_writes = source.path.coversAll();
      if (has_all_writes && rewritten.equals(part, oracle_)) {
        add(expr.output(), base, *inner->innermost, inner->addressed, inner->changes_nothing);
        return;
      }
    }
    add(expr.output(), base, expr, part, source.version == base.version && source.path.equals(part, oracle_));
  }

  void addScatter(const Expr& expr) {
    TensorView* copied = expr.tensorInput()->definition()->tensorInput();
    if (copied == nullptr || copied->dtype() != expr.output()->dtype()) {
      return;
    }
    const View base = viewOf(copied);
    if (!expr.as<Scatter>()->combination || copied->dtype() == bufferOf(base.version)->dtype()) {
      add(expr.output(), base, expr, base.path);
    }
  }

  void addCall(const Expr& expr) {
    for (const auto& [table, result] : expr.overwrittenTables()) {
      TensorView* copied = table->definition()->tensorInput();
      if (copied == nullptr) {
        continue;
      }
      const View base = viewOf(copied);
      if (base.path.steps().empty() && table->dtype() == bufferOf(base.version)->dtype()) {
        add(result, base, expr, base.path);
      }
    }
  }

  void countReads(const Fusion& fusion) {
    for (const Expr* expr : writes_.empty() ? std::vector<const Expr*>() : fusion.exprs()) {
      for (TensorView* operand :
           expr->returnsViews() || expr->is<Overlay>() ? std::vector<TensorView*>() : expr->tensorInputs()) {
        const TensorView* version = beneathAllViews(operand);
        if (const Write* write = find(version); write != nullptr && write->buffer != version) {
          // One that changes nothing is the version before it.
          buffers_[write->buffer].read_versions.insert(write->changes_nothing ? write->base.version
                                                                              : version);
        }
      }
    }
  }

  SizeOracle& oracle_;
  std::unordered_map<const TensorView*, Write> writes_;    // By result.
  std::unordered_map<const TensorView*, Buffer> buffers_;  // By first version.
};

class WriteRewriter {
 public:
  WriteRewriter(const Fusion& fusion, SizeOracle& oracle) : finder_(fusion, oracle), rewriter_(fusion) {
    for (Val* output : fusion.outputs()) {
      if (output->asTensor() != nullptr) {
        returned_.insert(beneathAllViews(output->asTensor()));
      }
    }
  }

  std::unique_ptr<Fusion> run(const Fusion& fusion) {
    rewriter_.forEachExpr([&](const Expr& old) {
      if (old.is<AtenOp>()) {
        rewriteCall(old);
      } else if (const Write* write = finder_.chosen(old.output())) {
        rewriteWrite(old.output(), *write);
      } else {
        rewriter_.copy(old, rewriter_.mappedInputs(old));
      }
    });
    auto old = fusion.updates().begin();
    return rewriter_.finish(nullptr, [&](const Update& update) {
      const View value = finder_.viewOf(old++->value);
      const bool is_version = finder_.chosen(value.version) != nullptr && value.path.steps().empty() &&
                              whole(value.version)->dtype() == update.value->dtype();
      return is_version ? whole(value.version) : update.value;
    });
  }

 private:
  TensorView* whole(TensorView* version) {
    const auto found = wholes_.find(version);
    return found != wholes_.end() ? found->second : rewriter_.mapped(version);
  }

  // A write may not read the memory that it changes, so it reads a copy of the part that it needs.
  static Val* apartFrom(const TensorView* version, Val* operand) {
    TensorView* tensor = operand->asTensor();
    if (tensor == nullptr || beneathAllViews(tensor) != version) {
      return operand;
    }
    TensorView* apart = copy(tensor);
    apart->declared = tensor->declared;
    return apart;
  }

  void rewriteCall(const Expr& old) {
    std::vector<TensorView*> overwritten;
    for (const auto& [table, result] : old.overwrittenTables()) {
      if (const Write* write = finder_.chosen(result)) {
        overwritten.push_back(whole(write->base.version));
        rewriter_.replace(table, copy(overwritten.back()));
      }
    }
    std::vector<Val*> inputs = rewriter_.mappedInputs(old);
    for (const TensorView* version : overwritten) {
      std::ranges::transform(inputs, inputs.begin(), [&](Val* input) { return apartFrom(version, input); });
    }
    rewriter_.copy(old, std::move(inputs));
  }

  void rewriteWrite(TensorView* result, const Write& write) {
    TensorView* version = whole(write.base.version);
    // A result that is returned needs memory of its own.
    const bool is_returned = returned_.contains(result);
    if (!write.changes_nothing || (is_returned && unreturned_.erase(version) == 0)) {
      version = scatterInto(version, write);
      if (!is_returned) {
        unreturned_.insert(version);
      }
    }
    wholes_[result] = version;
    for (const ViewStep& step : write.base.path.steps()) {
      const auto* order = std::get_if<Permute>(&step.op);
      version = order != nullptr ? permute(version, {order->order.begin(), order->order.end()})
                                 : reshape(version, step.shape);
    }
    rewriter_.replace(result, retyped(version, result->dtype()));
  }

  static TensorView* retyped(TensorView* tensor, DataType dtype) {
    return tensor->dtype() == dtype ? tensor : bitcast(tensor, dtype);
  }

  TensorView* scatterInto(TensorView* version, const Write& write) {
    const Expr& innermost = *write.innermost;
    std::vector<Val*> inputs = rewriter_.mappedInputs(innermost);
    Scatter scatter;
    if (innermost.is<Scatter>()) {
      scatter = *innermost.as<Scatter>();
    } else {
      inputs[1] = inputs[0];
      scatter.addressing.axes.resize(innermost.output()->rank());
      std::iota(scatter.addressing.axes.begin(), scatter.addressing.axes.end(), 0);
    }
    scatter.view = write.addressed.steps();

    Fusion& fusion = rewriter_.target();
    fusion.setOrigin(innermost.origin());
    std::transform(inputs.begin() + 1, inputs.end(), inputs.begin() + 1,
                   [&](Val* input) { return apartFrom(version, input); });
    inputs[1] = retyped(inputs[1]->asTensor(), version->dtype());
    inputs[0] = copy(version);
    return fusion.addExpr(std::move(scatter), std::move(inputs),
                          {fusion.makeTensor(version->dtype(), TensorDomain(mirror(version->axes())))});
  }

  WriteFinder finder_;
  Rewriter rewriter_;
  std::unordered_set<const TensorView*> returned_;             // In the old fusion.
  std::unordered_set<const TensorView*> unreturned_;           // Results of the new one's scatters.
  std::unordered_map<const TensorView*, TensorView*> wholes_;  // From old versions to new.
};

}  // namespace

std::unique_ptr<Fusion> scatterThroughViews(const Fusion& fusion, SizeOracle& oracle) {
  return WriteRewriter(fusion, oracle).run(fusion);
}

}  // namespace nvf
