#include "codegen/elements/element_emitter.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "errors.h"

namespace nvf {
namespace {

using Kind = Node::Kind;

template <typename Real>
std::string literal(Real value) {
  constexpr bool kSingle = sizeof(Real) == 4;
  if (!std::isfinite(value)) {
    const char* infinity = kSingle ? "highest<float>()" : "highest<double>()";
    return std::isnan(value) ? concat("(", infinity, " * 0)")
           : value > 0       ? infinity
                             : concat("(-", infinity, ")");
  }
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  text += concat(text.find_first_of(".e") == std::string::npos ? ".0" : "", kSingle ? "F" : "");
  return std::signbit(value) ? concat("(", text, ")") : text;
}

std::string integerLiteral(int64_t value) {
  return value == std::numeric_limits<int64_t>::min()
             ? "lowest<Int64>()"
             : concat(value < 0 ? "(" : "", value, value < 0 ? "LL)" : "LL");
}

// A misaligned vector is read as the two aligned blocks that hold it. If the tensor may end within a
// block, this gives the elements from the vector to that end.
std::optional<Sym> roomBeforeEnd(const TensorView& tensor, const LaneAccess& access, int64_t lanes) {
  const int64_t element = sizeOf(tensor.dtype());
  const bool shifted = access.alignment < 8 && lanes * element >= 8;
  return shifted && !fillsWholeBlocks(tensor) ? std::optional(tensor.span() - access.offset) : std::nullopt;
}

bool needsRounding(const Node& node, const ElementGraph& graph) {
  if (node.kind == Kind::Cast) {
    return isHalf(node.dtype) && graph.nodes[node.operands[0]].dtype > DataType::Int8;
  }
  return isHalf(node.dtype) && node.kind == Kind::Pointwise && !node.expr->as<Pointwise>()->op->exact;
}

}  // namespace

std::string floatLiteral(double value) {
  return literal(static_cast<float>(value));
}

const char* reducerName(Reduce::Kind kind) {
  static constexpr std::array kNames{"Sum",    "Product", "Max",     "Min",
                                     "ArgMax", "ArgMin",  "Welford", "SoftmaxSums"};
  return kNames.at(static_cast<size_t>(kind));
}

void ElementEmitter::loadIndicesOf(const Sym& address) {
  loadIndicesOf(Node{.index = address});
}

void ElementEmitter::loadIndicesOf(const Node& node) {
  for (const NodeId index : graph_.loadedIndicesOf(node)) {
    indexer_.setLoaded(index, value(index));
  }
}

void ElementEmitter::redirect(NodeId id, std::function<Value()> read) {
  redirected_vectors_.erase(id);
  redirected_.erase(id);
  if (read) {
    redirected_[id] = std::move(read);
  }
}

void ElementEmitter::redirectVector(NodeId id, const std::function<Value()>& read) {
  redirect(id, nullptr);
  if (read) {
    redirected_[id] = [this, read] { return Value{read().text + indexer_.laneSubscript(), Value::kPerLane}; };
    redirected_vectors_[id] = read;
  }
}

std::string ElementEmitter::vectorType(DataType dtype) const {
  return concat("Vector<", cudaName(dtype), ", ", indexer_.lanes(), ">");
}

Value ElementEmitter::named(const Node& node, const Value& expression) {
  return code_.define(registerType(node.dtype), "t", expression);
}

// Each value has its own type's precision, as in eager, so results do not depend on where the
// graph was cut into kernels.
Value ElementEmitter::value(NodeId id) {
  const Node& node = graph_.nodes[id];
  const Value wide = unrounded(id);
  return needsRounding(node, graph_) && finishedLane(id) == nullptr
             ? named(node, {concat("roundTo<", cudaName(node.dtype), ">(", wide.text, ")"), wide.depth})
             : wide;
}

Value ElementEmitter::unrounded(NodeId id) {
  if (const Value* lane = finishedLane(id)) {
    return *lane;
  }
  const std::string key = concat("node ", id, " ", (graph_.nodes[id].axes & varying_) != 0 ? section_ : -1);
  if (const Value* known = code_.recall(key)) {
    return *known;
  }
  const Value result = compute(id);
  code_.remember(key, result, result.depth);
  return result;
}

Value ElementEmitter::compute(NodeId id) {
  const Node& node = graph_.nodes[id];
  if (const auto found = redirected_.find(id); found != redirected_.end()) {
    return named(node, found->second());
  }
  loadIndicesOf(node);
  switch (node.kind) {
    case Kind::Host:
      return host(node);
    case Kind::Load:
      return load(id);
    case Kind::Position:
      return named(node, indexer_.print(indexer_.resolve(node.index)));
    case Kind::Checked:
      return checked(node);
    case Kind::After: {
      Value result = value(node.operands[0]);
      for (const NodeId check : node.operands) {
        result.depth = std::max(result.depth, value(check).depth);
      }
      return result;
    }
    case Kind::Select: {
      const Value inside = indexer_.printClauses(indexer_.resolve(node.condition));
      Value first = value(node.operands[0]);
      if (inside.text.empty()) {
        return first;
      }
      const Value test = code_.define("bool", "is", inside);
      const Value second = value(node.operands[1]);
      return named(node, {concat(test.text, " ? ", first.text, " : ", second.text),
                          std::max({test.depth, first.depth, second.depth})});
    }
    case Kind::Cast:
      return cast(node);
    case Kind::Bitcast: {
      const Value source = value(node.operands[0]);
      return named(node, {concat("fromStoredBits<", cudaName(node.dtype), ">(storedBits<",
                                 cudaName(graph_.nodes[node.operands[0]].dtype), ">(", source.text, "))"),
                          source.depth});
    }
    case Kind::Pointwise: {
      const std::optional<Value> shorter = contracted(id);
      return shorter ? *shorter : pointwise(node);
    }
    case Kind::Random:
      return random(node);
    case Kind::Searched:
      return searched(node);
    case Kind::Given:
      NVF_FAIL("a leaf is read where the skeleton does not provide it");
    case Kind::Reduced: {
      NVF_ASSERT(states_.contains(node.reduction), "a reduction's result is read before it is complete");
      const Value& state = states_.at(node.reduction);
      return named(node, {concat(state.text, node.result == 0 ? ".first()" : ".second()"), state.depth});
    }
  }
  NVF_FAIL("unknown node kind");
}

Value ElementEmitter::host(const Node& node) {
  const Scalar* scalar = node.source->asScalar();
  if (const Sym* integer = scalar != nullptr ? scalar->integer() : nullptr) {
    if (node.dtype == DataType::Bool) {
      return {*integer == 0 ? "false" : "true"};
    }
    return {integer->isConstant() ? integerLiteral(integer->constantTerm()) : signature_.integer(*integer)};
  }
  if (const std::optional<double> constant = scalar != nullptr ? scalar->constant() : std::nullopt) {
    return {literal(*constant)};
  }
  return named(
      node, {concat("static_cast<", registerType(node.dtype), ">(", signature_.hostValue(node.source), ")")});
}

LaneAccess ElementEmitter::analyze(NodeId load) {
  const Node& node = graph_.nodes[load];
  loadIndicesOf(node);
  return indexer_.analyze(*node.source->asTensor(), node.index, node.condition);
}

Value ElementEmitter::loadVector(NodeId load, const LaneAccess& access) {
  const Node& node = graph_.nodes[load];
  const std::string buffer = signature_.input(node.source->asTensor());
  if (const std::optional<Value> picked = loadWindow(node, access)) {
    return *picked;
  }
  if (access.kind != LaneAccess::Kind::Consecutive && indexer_.lanes() > 1) {
    const Value vector{code_.freshName("gathered"), code_.depth()};
    code_.line(concat(vectorType(node.dtype), " ", vector.text, ";"));
    indexer_.openLaneLoop();
    const Value offset = indexer_.print(access.offset);
    code_.line(concat(vector.text, ".insert(lane, loadVector<1, ", access.alignment, ">(", buffer, " + (",
                      offset.text, ")", lastArgument(indexer_.printValidity(access.clauses, Value::kPerLane)),
                      "));"));
    code_.close();
    return vector;
  }
  const Value offset = indexer_.print(access.offset);
  const std::optional<Sym> room = roomBeforeEnd(*node.source->asTensor(), access, indexer_.lanes());
  const bool partial = access.live_lanes || room;
  std::string call = concat(partial ? concat("loadLanes<", indexer_.lanes(), ", ", access.alignment, ">(")
                                    : loading(node, indexer_.lanes(), access.alignment),
                            buffer, " + (", offset.text, ")");
  int depth = offset.depth;
  if (partial) {
    const auto [first, end] = access.live_lanes.value_or(std::pair<Sym, Sym>(0, indexer_.lanes()));
    for (const Sym& bound : {first, end, room.value_or(2 * kVectorBytes)}) {
      const Value printed = indexer_.print(bound);
      call += concat(", Index(", printed.text, ")");
      depth = std::max(depth, printed.depth);
    }
  }
  const Value valid = indexer_.printValidity(access.clauses, depth);
  return {concat(call, lastArgument(valid), ")"), valid.depth};
}

// The function that reads so many consecutive lanes, up to its opening bracket.
std::string ElementEmitter::loading(const Node& node, int64_t lanes, int64_t alignment) const {
  const bool streams = streamed_ != 0 && (node.axes & streamed_) == streamed_ && alignment == kVectorBytes &&
                       lanes * sizeOf(node.dtype) >= kVectorBytes;
  return streams ? concat("streamVector<", lanes, ">(") : concat("loadVector<", lanes, ", ", alignment, ">(");
}

std::optional<Value> ElementEmitter::loadSharedRun(const Node& node, const LaneAccess& access) {
  const std::optional<SharedRun> run = indexer_.sharedRun(*node.source->asTensor(), access);
  if (!run) {
    return std::nullopt;
  }
  const Value start = indexer_.print(run->offset);
  const Value live = indexer_.printValidity({}, start.depth);
  const Value vector = code_.define(
      "auto", "v",
      {concat(loading(node, run->length, run->alignment), signature_.input(node.source->asTensor()), " + (",
              start.text, ")", lastArgument(live), ")"),
       live.depth});
  return Value{concat(vector.text, "[lane / ", indexer_.lanes() / run->length, "]"), Value::kPerLane};
}

std::optional<Value> ElementEmitter::loadWindow(const Node& node, const LaneAccess& access) {
  const std::optional<LaneWindow> window = indexer_.window(*node.source->asTensor(), access);
  if (!window) {
    return std::nullopt;
  }
  const Value start = indexer_.print(window->offset);
  const Value valid = indexer_.printValidity(window->clauses, start.depth);
  return Value{concat("pickLanes<", join(window->places), ">(loadVector<", window->length, ", ",
                      window->alignment, ">(", signature_.input(node.source->asTensor()), " + (", start.text,
                      ")", lastArgument(valid), "))"),
               valid.depth};
}

void ElementEmitter::fetch(NodeId load) {
  const Node& node = graph_.nodes[load];
  const LaneAccess access = analyze(load);
  std::optional<Value> element = loadSharedRun(node, access);
  if (!element && access.kind == LaneAccess::Kind::Uniform && indexer_.lanes() > 1) {
    const Value offset = indexer_.print(access.offset);
    const Value valid = indexer_.printValidity(access.clauses, offset.depth);
    const Value vector =
        code_.define("auto", "v",
                     {concat(loading(node, 1, sizeOf(node.dtype)), signature_.input(node.source->asTensor()),
                             " + (", offset.text, ")", lastArgument(valid), ")"),
                      valid.depth});
    element = {vector.text + "[0]", vector.depth};
  } else if (!element) {
    const Value vector = code_.define("auto", "v", loadVector(load, access));
    code_.remember(concat("packed ", load), vector, vector.depth);
    element = {vector.text + indexer_.laneSubscript(), Value::kPerLane};
  }
  redirect(load, [element = *element] { return element; });
}

void ElementEmitter::readFrom(NodeId leaf, const std::string& pointer, const Sym& offset) {
  const Node& node = graph_.nodes[leaf];
  const LaneAccess access = indexer_.analyze(*node.expr->output(), offset, node.condition);
  if (access.kind == LaneAccess::Kind::Consecutive && access.alignment == kVectorBytes &&
      !access.live_lanes) {
    const Value vector =
        code_.define("auto", "v",
                     {concat(loading(node, indexer_.lanes(), kVectorBytes), pointer, " + (",
                             indexer_.print(access.offset).text, ")",
                             lastArgument(indexer_.printValidity(access.clauses, code_.depth())), ")"),
                      code_.depth()});
    code_.remember(concat("packed ", leaf), vector, vector.depth);
    redirect(leaf, [vector] { return Value{vector.text + "[lane]", Value::kPerLane}; });
    return;
  }
  redirect(leaf, [this, &node, pointer, offset] {
    return Value{
        concat("load(", pointer, " + (", indexer_.print(indexer_.resolve(offset)).text, ")",
               lastArgument(indexer_.printValidity(indexer_.resolve(node.condition), Value::kPerLane)), ")"),
        Value::kPerLane};
  });
}

std::optional<std::string> ElementEmitter::addressOfVector(NodeId id) {
  const Node& node = graph_.nodes[id];
  if (node.kind != Kind::Load || !graph_.loadedIndicesOf(node).empty()) {
    return std::nullopt;
  }
  const LaneAccess access = analyze(id);
  if (access.kind != LaneAccess::Kind::Consecutive || access.alignment < kVectorBytes || access.live_lanes ||
      !access.clauses.empty()) {
    return std::nullopt;
  }
  return concat(signature_.input(node.source->asTensor()), " + (", indexer_.print(access.offset).text, ")");
}

Value ElementEmitter::load(NodeId id) {
  const Node& node = graph_.nodes[id];
  const LaneAccess access = analyze(id);
  if (access.kind == LaneAccess::Kind::Consecutive) {
    return named(node, {code_.define("auto", "v", loadVector(id, access)).text + "[lane]", Value::kPerLane});
  }
  if (const std::optional<Value> shared = loadSharedRun(node, access)) {
    return named(node, *shared);
  }
  if (const std::optional<Value> picked = loadWindow(node, access)) {
    return named(node, {code_.define("auto", "v", *picked).text + "[lane]", Value::kPerLane});
  }
  const Value offset = indexer_.print(access.offset);
  // Without the predicates of the loops that it does not vary in, the compiler takes it out of them.
  const Value valid = indexer_.printValidity(access.clauses, indexer_.depthOfVector(access.offset));
  return named(node, {concat("load(", signature_.input(node.source->asTensor()), " + (", offset.text, ")",
                             lastArgument(valid), ")"),
                      std::max(valid.depth, offset.depth)});
}

Value ElementEmitter::checked(const Node& node) {
  Value index = value(node.operands[0]);
  const std::string extent = indexer_.print(node.index).text;
  if (node.wrap_negative) {
    index.text = concat(index.text, " < 0 ? ", index.text, " + ", extent, " : ", index.text);
  }
  const Value live = indexer_.printValidity(indexer_.resolve(node.condition), index.depth);
  const std::string check = signature_.assertion(
      node.expr != nullptr ? node.expr->as<Gather>()->addressing.complaint : "index out of bounds");
  return code_.define(
      "Index", "i",
      {concat("checkedIndex<Index>(", check, ", ", index.text, ", ", extent, lastArgument(live), ")"),
       live.depth});
}

Value ElementEmitter::searched(const Node& node) {
  TensorView* table = node.source->asTensor();
  const Value wanted = value(node.operands[0]);
  return named(node, {concat("componentAt<", node.expr->as<Search>()->chunk, ", Index>(",
                             signature_.input(table), ", ", indexer_.print(node.index).text, ", ",
                             indexer_.print(table->layout.strides[0]).text, ", ", wanted.text, ")"),
                      wanted.depth});
}

Value ElementEmitter::cast(const Node& node) {
  const Node& operand = graph_.nodes[node.operands[0]];
  const Scalar* number = operand.kind == Kind::Host ? operand.source->asScalar() : nullptr;
  if (number != nullptr && number->constant() && widened(node.dtype) == DataType::Float) {
    return {floatLiteral(*number->constant())};
  }
  Value source = value(node.operands[0]);
  if (widened(operand.dtype) == widened(node.dtype)) {
    return source;
  }
  // As in ATen, float8 converts by way of float, and a negative float wraps into an unsigned type.
  if (isFloat8(operand.dtype) || isFloat8(node.dtype)) {
    signature_.include("float8/casts.cuh");
    source.text = isFloat8(operand.dtype) ? concat("fromFloat8(", source.text, ")") : source.text;
  }
  if (isFloat8(node.dtype)) {
    return named(node, {concat("toFloat8<", cudaName(node.dtype), ">(static_cast<float>(", source.text, "))"),
                        source.depth});
  }
  if (operand.dtype > DataType::Bool && operand.dtype <= DataType::Int16 &&
      widened(node.dtype) == DataType::Float) {
    return named(node, {concat("smallToFloat(", source.text, ")"), source.depth});
  }
  const bool through_integer = operand.dtype > DataType::Int64 && node.dtype == DataType::UInt8;
  const std::string text = through_integer ? concat("static_cast<Int64>(", source.text, ")") : source.text;
  return named(node, {concat("static_cast<", registerType(node.dtype), ">(", text, ")"), source.depth});
}

Value ElementEmitter::pointwise(const Node& node) {
  const auto& [op, operand_type] = *node.expr->as<Pointwise>();
  const std::string_view pattern = !isFloating(operand_type)          ? op->integer
                                   : node.quick && !op->quick.empty() ? op->quick
                                                                      : op->floating;
  Value result;
  for (size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] != '$') {
      result.text += pattern[at];
      continue;
    }
    const Value operand = value(node.operands[pattern[++at] - '0']);
    result = {result.text + operand.text, std::max(result.depth, operand.depth)};
  }
  return named(node, result);
}

Value ElementEmitter::random(const Node& node) {
  const auto& [distribution, draw] = *node.expr->as<Random>();
  const int64_t per_block = node.dtype == DataType::Double ? 2 : 4;
  const Value subsequence = indexer_.print(indexer_.resolve(floorDiv(node.index, per_block)));
  const Value slot = indexer_.print(indexer_.resolve(mod(node.index, per_block)));
  const Value state =
      code_.define("RandomState", "stream", {concat("settled(", signature_.randomState(), ")")});
  // The draw's number is an argument, so that equal layers share the kernel.
  const Value block =
      code_.define("RandomBlock", "bits",
                   {concat("philox(", state.text, ", ", signature_.size(draw), ", ", subsequence.text, ")"),
                    subsequence.depth});
  const char* function = distribution == Random::Distribution::Uniform ? "uniform<" : "normal<";
  return named(node, {concat(function, cudaName(node.dtype), ">(", block.text, ", ", slot.text, ")"),
                      std::max(block.depth, slot.depth)});
}

}  // namespace nvf
