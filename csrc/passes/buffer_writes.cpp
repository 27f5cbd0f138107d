#include "passes/buffer_writes.h"

#include <ranges>

#include "passes/matching.h"

namespace nvf {

TensorView* beneathAllViews(TensorView* tensor) {
  while (tensor->definition() != nullptr && tensor->definition()->returnsViews()) {
    tensor = tensor->definition()->tensorInput();
  }
  return tensor;
}

BufferWrites::BufferWrites(const Fusion& fusion, SizeOracle& oracle) : oracle_(oracle) {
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
    for (auto next = writes_.find(viewOf(update.value, true).version);
         next != writes_.end() && next->second.buffer == update.target;
         next = writes_.find(next->second.base.version)) {
      next->second.leads_to_update = true;
    }
  }
}

// A few overlays are better left to fuse into one kernel. Many copy the buffer again and again.
const BufferWrites::Write* BufferWrites::chosen(const TensorView* result) const {
  constexpr int kMostFusedWrites = 16;
  constexpr size_t kMostFusedReadVersions = 6;
  const Write* write = find(result);
  if (write == nullptr || write->buffer == result) {
    return nullptr;
  }
  const Usage& usage = buffers_.at(write->buffer);
  const bool are_many = usage.stored_versions > 1 || usage.writes > kMostFusedWrites ||
                        usage.read_versions.size() > kMostFusedReadVersions;
  return write->leads_to_update || are_many ? write : nullptr;
}

BufferWrites::View BufferWrites::viewOf(TensorView* tensor, bool through_copies) const {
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

const BufferWrites::Write* BufferWrites::find(const TensorView* result) const {
  const auto found = writes_.find(result);
  return found == writes_.end() ? nullptr : &found->second;
}

TensorView* BufferWrites::bufferOf(TensorView* version) const {
  const Write* write = find(version);
  return write != nullptr ? write->buffer : version;
}

void BufferWrites::add(TensorView* result, const View& base, const Expr& innermost, const ViewPath& addressed,
                       bool changes_nothing) {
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

void BufferWrites::addOverlay(const Expr& expr) {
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

void BufferWrites::addScatter(const Expr& expr) {
  TensorView* copied = expr.tensorInput()->definition()->tensorInput();
  if (copied == nullptr || copied->dtype() != expr.output()->dtype()) {
    return;
  }
  const View base = viewOf(copied);
  if (!expr.as<Scatter>()->combination || copied->dtype() == bufferOf(base.version)->dtype()) {
    add(expr.output(), base, expr, base.path);
  }
}

void BufferWrites::addCall(const Expr& expr) {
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

void BufferWrites::countReads(const Fusion& fusion) {
  for (const Expr* expr : writes_.empty() ? std::vector<const Expr*>() : fusion.exprs()) {
    for (TensorView* operand :
         expr->returnsViews() || expr->is<Overlay>() ? std::vector<TensorView*>() : expr->tensorInputs()) {
      const TensorView* version = beneathAllViews(operand);
      if (const Write* write = find(version); write != nullptr && write->buffer != version) {
        // One that changes nothing is the version before it.
        buffers_[write->buffer].read_versions.insert(write->changes_nothing ? write->base.version : version);
      }
    }
  }
}

}  // namespace nvf
