#include "ir/pointwise_ops.h"

#include <algorithm>
#include <array>

#include "errors.h"

namespace nvf {
namespace {

using enum Promotion;

constexpr PointwiseOp arithmetic(std::string_view name, std::string_view floating, std::string_view integer,
                                 int cost) {
  return {name, 2, Common, floating, integer, {}, cost, false, true};
}

constexpr PointwiseOp exact(std::string_view name, int arity, std::string_view floating,
                            std::string_view integer) {
  return {name, arity, Common, floating, integer, {}, 1, true};
}

constexpr PointwiseOp test(std::string_view name, int arity, Promotion promotion, std::string_view text) {
  return {name, arity, promotion, text, text, {}, 1, true};
}

constexpr PointwiseOp math(std::string_view name, int arity, std::string_view text, int cost,
                           std::string_view quick = {}) {
  return {name, arity, Floating, text, {}, quick, cost, false, false, true};
}

constexpr PointwiseOp continuous(PointwiseOp op) {
  op.continuous = true;
  return op;
}

constexpr PointwiseOp withJumps(PointwiseOp op) {
  op.continuous = false;
  return op;
}

constexpr PointwiseOp withCondition(PointwiseOp op) {
  op.conditions = 1;
  return op;
}

constexpr auto kOps = std::to_array<PointwiseOp>({
    continuous(arithmetic("add", "$0 + $1", "wrapping($0) + wrapping($1)", 1)),
    continuous(arithmetic("sub", "$0 - $1", "wrapping($0) - wrapping($1)", 1)),
    continuous(arithmetic("mul", "$0 * $1", "wrapping($0) * wrapping($1)", 1)),
    arithmetic("pow", "pow($0, $1)", "integerPower($0, $1)", 60),
    arithmetic("floor_divide", "floorDivide($0, $1)", "floorDivide($0, $1)", 40),
    arithmetic("trunc_divide", "truncDivide($0, $1)", "truncDivide($0, $1)", 20),
    continuous({"div", 2, Floating, "$0 / $1", {}, "approximateDivide($0, $1)", 8, false, true}),
    {"remainder", 2, Common, "floorRemainder($0, $1)", "floorRemainder($0, $1)", {}, 30},
    {"fmod", 2, Common, "fmod($0, $1)", "truncRemainder($0, $1)", {}, 30},

    continuous(exact("neg", 1, "-$0", "0 - wrapping($0)")),
    continuous(exact("abs", 1, "fabs($0)", "$0 < 0 ? 0 - wrapping($0) : wrapping($0)")),
    exact("sign", 1, "($0 > 0) - ($0 < 0)", "($0 > 0) - ($0 < 0)"),
    exact("floor", 1, "floor($0)", "$0"),
    exact("ceil", 1, "ceil($0)", "$0"),
    exact("trunc", 1, "trunc($0)", "$0"),
    exact("round", 1, "rint($0)", "$0"),
    continuous(exact("maximum", 2, "maximum($0, $1)", "maximum($0, $1)")),
    continuous(exact("minimum", 2, "minimum($0, $1)", "minimum($0, $1)")),
    withCondition(continuous(exact("where", 3, "$0 ? $1 : $2", "$0 ? $1 : $2"))),
    exact("bitwise_not", 1, {}, "~$0"),
    exact("bitwise_and", 2, {}, "$0 & $1"),
    exact("bitwise_or", 2, {}, "$0 | $1"),
    exact("bitwise_xor", 2, {}, "$0 ^ $1"),
    exact("bitwise_left_shift", 2, {}, "shiftLeft($0, $1)"),
    exact("bitwise_right_shift", 2, {}, "shiftRight($0, $1)"),

    test("eq", 2, Compare, "$0 == $1"),
    test("ne", 2, Compare, "$0 != $1"),
    test("lt", 2, Compare, "$0 < $1"),
    test("le", 2, Compare, "$0 <= $1"),
    test("gt", 2, Compare, "$0 > $1"),
    test("ge", 2, Compare, "$0 >= $1"),
    test("isnan", 1, Compare, "$0 != $0"),
    {"signbit", 1, Compare, "signbit($0)", "$0 < 0", {}, 1, true},
    test("logical_not", 1, Logical, "!$0"),
    test("logical_and", 2, Logical, "$0 && $1"),
    test("logical_or", 2, Logical, "$0 || $1"),
    test("logical_xor", 2, Logical, "$0 != $1"),

    math("reciprocal", 1, "1 / $0", 8, "approximateDivide(1.0F, $0)"),
    math("sqrt", 1, "sqrt($0)", 8, "approximateSquareRoot($0)"),
    math("rsqrt", 1, "rsqrt($0)", 4),
    math("exp", 1, "exp($0)", 6, "quickExp($0)"),
    math("exp2", 1, "exp2($0)", 4),
    math("expm1", 1, "expm1($0)", 20),
    math("log", 1, "log($0)", 20, "quickLog($0)"),
    math("log2", 1, "log2($0)", 20),
    math("log10", 1, "log10($0)", 20),
    math("log1p", 1, "log1p($0)", 25, "quickLog1p($0)"),
    math("sigmoid", 1, "sigmoid($0)", 6, "quickSigmoid($0)"),
    math("tanh", 1, "tanh($0)", 8, "quickTanh($0)"),
    math("erf", 1, "erf($0)", 15, "quickErf($0)"),
    math("erfc", 1, "erfc($0)", 40),
    math("special_ndtr", 1, "0.5F * (1 + erf($0 * static_cast<decltype($0)>(0.70710678118654752)))", 10,
         "quickNormalShare($0)"),
    math("erfinv", 1, "erfinv($0)", 30),
    math("lgamma", 1, "lgamma($0)", 80),
    math("sin", 1, "sin($0)", 20, "quickSin($0)"),
    math("cos", 1, "cos($0)", 20, "quickCos($0)"),
    math("tan", 1, "tan($0)", 30),
    math("asin", 1, "asin($0)", 25),
    math("acos", 1, "acos($0)", 25),
    math("atan", 1, "atan($0)", 20),
    math("sinh", 1, "sinh($0)", 25),
    math("cosh", 1, "cosh($0)", 20),
    math("asinh", 1, "asinh($0)", 40),
    math("acosh", 1, "acosh($0)", 40),
    math("atanh", 1, "atanh($0)", 35),
    withJumps(math("atan2", 2, "atan2($0, $1)", 40)),
    math("hypot", 2, "hypot($0, $1)", 25),
    withJumps(math("copysign", 2, "copysign($0, $1)", 1)),
});

}  // namespace

std::span<const PointwiseOp> pointwiseOps() {
  return kOps;
}

const PointwiseOp& pointwiseOp(std::string_view name) {
  const auto* found = std::ranges::find(kOps, name, &PointwiseOp::name);
  NVF_CHECK(found != kOps.end(), "there is no pointwise op called ", name);
  return *found;
}

}  // namespace nvf
