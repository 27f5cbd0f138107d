// Index maps and view strides, against arrays that are moved an element at a time.
#include "interpreter.h"
#include "ops/alias.h"
#include "ops/broadcast.h"

namespace nvf::reference {
namespace {

// A tensor of the IR beside the elements that it must hold.
struct Tracked {
  TensorView* tensor;
  Numbers shape;
  Elements elements;

  double at(const Numbers& point) const { return elements[positionOf(point, shape)]; }
};

// Torch's rule: a view may regroup only dimensions that follow each other in memory.
bool torchCanView(const Numbers& shape, const Numbers& strides, const Numbers& wanted) {
  std::vector<int64_t> seams{1};
  for (const int64_t extent : wanted) {
    seams.push_back(seams.back() * extent);
  }
  int64_t covered = 1;
  int64_t outer_stride = 0;
  for (size_t dim = 0; dim < shape.size(); covered *= shape[dim++]) {
    if (shape[dim] > 1) {
      if (outer_stride != strides[dim] * shape[dim] && std::ranges::count(seams, covered) == 0) {
        return false;
      }
      outer_stride = strides[dim];
    }
  }
  return true;
}

class CoordinatesTest : public FusionTest {
 protected:
  // Shapes are groupings of these, so that any two have the same number of elements.
  std::vector<Sym> randomFactors() {
    const std::vector<Sym> choices =
        dice.oneIn(2) ? std::vector<Sym>{2, 2, 3, 4, 5} : std::vector<Sym>{2, 3, s0, s1, s0 + 1, s1 - 1};
    std::vector<Sym> factors(dice.between(1, 4));
    std::ranges::generate(factors, [&] { return dice.pick(choices); });
    return factors;
  }

  Shape randomGrouping(const std::vector<Sym>& factors, bool shuffled) {
    Shape shape(dice.between(1, 4), 1);
    Numbers places(factors.size());
    std::ranges::generate(places, [&] { return dice.between(0, std::ssize(shape) - 1); });
    if (!shuffled) {
      std::ranges::sort(places);
    }
    for (size_t i = 0; i < factors.size(); ++i) {
      shape[places[i]] *= factors[i];
    }
    return shape;
  }

  // Mostly contiguous, with some gaps and some expanded dimensions.
  std::vector<Sym> randomStrides(const Shape& shape) {
    Numbers order = dice.permutation(std::ssize(shape));
    if (!dice.oneIn(4)) {
      std::ranges::sort(order, std::greater());
    }
    std::vector<Sym> strides(shape.size());
    Sym span = dice.pick<Sym>({1, 2, s1});
    for (const int64_t dim : order) {
      strides[dim] = dice.oneIn(8) ? 0 : dice.oneIn(6) ? span + 1 : span;
      span = strides[dim] == 0 ? span : strides[dim] * shape[dim];
    }
    return strides;
  }

  template <typename Element>
  Tracked tracked(TensorView* tensor, const Numbers& shape, const Element& element) {
    EXPECT_EQ(valuesAt(tensor->shape(), sizes), shape);
    Tracked result{tensor, shape};
    for (const Numbers& point : pointsOf(shape)) {
      result.elements.push_back(element(point));
    }
    return result;
  }

  Tracked randomMove(const Tracked& x) {
    const int64_t rank = std::ssize(x.shape);
    const int64_t axis = dice.between(0, rank - 1);
    const int64_t extent = x.shape[axis];
    Numbers shape = x.shape;
    // The source of each position along the axis, or -1 for padding.
    const auto along = [&](TensorView* tensor, int64_t length, const auto& source) {
      shape[axis] = length;
      return tracked(tensor, shape, [&](Numbers point) {
        point[axis] = source(point[axis]);
        return 0 <= point[axis] && point[axis] < extent ? x.at(point) : 0;
      });
    };
    const int64_t start = dice.between(0, extent - 1);
    const int64_t step = dice.between(1, 3);
    switch (dice.between(0, 6)) {
      case 0:
        return along(flip(x.tensor, axis), extent, [&](int64_t i) { return extent - 1 - i; });
      case 1:
        return along(slice(x.tensor, axis, dice.oneIn(2) ? start : start - extent, std::nullopt, step),
                     (extent - start + step - 1) / step, [&](int64_t i) { return start + i * step; });
      case 2: {
        std::vector<Sym> widths(2 * (rank - axis));
        const int64_t left = dice.between(-start, 2);
        const int64_t right = dice.between(start + 1 - extent, 2);
        widths.end()[-2] = left;
        widths.back() = right;
        return along(pad(x.tensor, widths, fusion.integer(0)), extent + left + right,
                     [&](int64_t i) { return i - left; });
      }
      case 3: {
        Shape wide = x.tensor->shape();
        wide[axis] = wide[axis] * step + 1;
        return along(sliceScatter(full(wide, fusion.integer(0), DataType::Float), x.tensor, axis, 1, step),
                     extent * step + 1, [&](int64_t i) { return (i - 1) % step == 0 ? (i - 1) / step : -1; });
      }
      case 4: {
        const Numbers order = dice.permutation(rank);
        std::ranges::transform(order, shape.begin(), [&](int64_t dim) { return x.shape[dim]; });
        return tracked(permute(x.tensor, order), shape, [&](const Numbers& point) {
          Numbers source = point;
          for (int64_t dim = 0; dim < rank; ++dim) {
            source[order[dim]] = point[dim];
          }
          return x.at(source);
        });
      }
      default: {
        const Shape regrouped = randomGrouping(x.tensor->shape(), true);
        return {reshape(x.tensor, regrouped), valuesAt(regrouped, sizes), x.elements};
      }
    }
  }

  // Through all expressions at once, as a kernel reads.
  static MappedPoint sourceOf(const TensorView* tensor, const TensorView* source) {
    MappedPoint point{indexVariables(tensor->shape(), "i")};
    for (; tensor != source; tensor = tensor->definition()->tensorInput()) {
      if (!tensor->definition()->is<Cast>()) {
        const MappedPoint earlier = inputPoint(*tensor->definition(), point.coordinates);
        point.coordinates = earlier.coordinates;
        point.exists.add(earlier.exists);
      }
    }
    return point;
  }

  Dice dice;
  const Sym s0 = fusion.makeSize();
  const Sym s1 = fusion.makeSize({.min = 2});
  Numbers sizes;
};

TEST_F(CoordinatesTest, ChainsOfMovesReadTheRightElements) {
  for (int trial = 0; trial < 400; ++trial) {
    sizes = {dice.between(1, 3), dice.between(2, 3)};
    TensorView* source = input(randomGrouping(randomFactors(), true));
    const Numbers shape = valuesAt(source->shape(), sizes);
    const Tracked first{source, shape, counting(pointsOf(shape).size())};
    Tracked last = first;
    for (int64_t moves = dice.between(1, 4); moves > 0 && last.elements.size() < 300; --moves) {
      last = randomMove(last);
    }
    const MappedPoint map = sourceOf(last.tensor, source);
    const Tracked read = tracked(last.tensor, last.shape, [&](const Numbers& point) {
      const Numbers clauses = valuesAt(map.exists.clauses(), sizes, point);
      const bool exists = std::ranges::all_of(clauses, [](int64_t clause) { return clause >= 0; });
      return exists ? first.at(valuesAt(map.coordinates, sizes, point)) : 0;
    });
    ASSERT_EQ(read.elements, last.elements) << join(map.coordinates) << " if " << join(map.exists.clauses());
  }
}

TEST_F(CoordinatesTest, OutputPointUndoesInputPoint) {
  for (int trial = 0; trial < 200; ++trial) {
    sizes = {dice.between(1, 3), dice.between(2, 3)};
    TensorView* source = input(randomGrouping(randomFactors(), true));
    const Numbers shape = valuesAt(source->shape(), sizes);
    const Tracked before{source, shape, counting(pointsOf(shape).size())};
    const Tracked after = randomMove(before);
    if (const Expr* move = after.tensor->definition()) {
      const std::optional<Coordinates> place = outputPoint(*move, indexVariables(source->shape(), "i"));
      ASSERT_EQ(place.has_value(), (move->is<Permute, Reshape, Flip>()));
      for (const Numbers& point : place ? pointsOf(shape) : std::vector<Numbers>()) {
        ASSERT_EQ(after.at(valuesAt(*place, sizes, point)), before.at(point)) << join(*place);
      }
    }
  }
}

TEST_F(CoordinatesTest, OnlyAnExpandThatRepeatsNothingHasAnOutputPoint) {
  TensorView* x = input({s0, 1});
  const Coordinates point = indexVariables(x->shape(), "i");
  EXPECT_EQ(outputPoint(*expand(x, {1, s0, 1})->definition(), point), (Coordinates{0, point[0], 0}));
  EXPECT_EQ(outputPoint(*expand(x, {s0, 3})->definition(), point), std::nullopt);
}

TEST_F(CoordinatesTest, ReshapesThatCancelLeavePlainCoordinates) {
  for (int trial = 0; trial < 400; ++trial) {
    const std::vector<Sym> factors = randomFactors();
    // Sums such as s0 + 1 are not factored out of products, so they cancel only if they keep their order.
    const bool may_shuffle = std::ranges::all_of(
        factors, [](const Sym& factor) { return factor.isConstant() || factor.atom() != nullptr; });
    TensorView* source = input(randomGrouping(factors, may_shuffle));
    TensorView* x = source;
    std::string path = join(source->shape());
    for (int64_t moves = dice.between(1, 3); moves > 0; --moves) {
      x = reshape(x, randomGrouping(factors, may_shuffle));
      path += " -> " + join(x->shape());
    }
    EXPECT_EQ(sourceOf(reshape(x, source->shape()), source).coordinates, indexVariables(source->shape(), "i"))
        << path;
  }
}

TEST_F(CoordinatesTest, ViewsExistWhereTorchHasThemAndAddressTheRightElements) {
  int refusals = 0;
  for (int trial = 0; trial < 600; ++trial) {
    const std::vector<Sym> factors = randomFactors();
    TensorView* x = input(randomGrouping(factors, false));
    const TensorView* view = reshape(x, randomGrouping(factors, dice.oneIn(3)));
    const std::vector<Sym> strides = randomStrides(x->shape());
    if (view == x) {
      continue;
    }
    SCOPED_TRACE(concat(join(x->shape()), " / ", join(strides), " -> ", join(view->shape())));
    const std::optional<ViewGeometry> geometry = viewGeometry(*view->definition(), strides);
    sizes = {101, 1013};  // No product of these equals another by chance.
    EXPECT_EQ(geometry.has_value(), torchCanView(valuesAt(x->shape(), sizes), valuesAt(strides, sizes),
                                                 valuesAt(view->shape(), sizes)));
    if (!geometry) {
      ++refusals;
      continue;
    }
    sizes = {dice.between(1, 3), dice.between(2, 3)};
    const auto addresses = [&](const Shape& shape, const std::vector<Sym>& steps, const Sym& offset) {
      const Numbers numbers = valuesAt(steps, sizes);
      Numbers all;
      for (const Numbers& point : pointsOf(valuesAt(shape, sizes))) {
        all.push_back(
            std::inner_product(point.begin(), point.end(), numbers.begin(), valueAt(offset, sizes)));
      }
      return all;
    };
    ASSERT_EQ(addresses(view->shape(), geometry->strides, geometry->offset),
              addresses(x->shape(), strides, 0));
  }
  EXPECT_GT(refusals, 20);
}

TEST_F(CoordinatesTest, AttentionHeadsAreViewsOfTheProjection) {
  std::vector<Sym> strides{2304, 1};
  Sym offset;
  const auto view = [&](TensorView* tensor) {
    const ViewGeometry geometry = viewGeometry(*tensor->definition(), strides).value();
    strides = geometry.strides;
    offset += geometry.offset;
    return tensor;
  };
  TensorView* x = view(reshape(input({s0 * s1, 2304}), {s0, s1, 2304}));
  x = view(slice(x, -1, 768, 1536));
  x = view(reshape(x, {s0, s1, 12, 64}));
  x = view(permute(x, {0, 2, 1, 3}));
  EXPECT_EQ(strides, (Shape{2304 * s1, 64, 2304, 1}));
  EXPECT_EQ(offset, 768);
  EXPECT_FALSE(viewGeometry(*reshape(x, {12 * s0, s1, 64})->definition(), strides));

  x = view(slice(x, 2, 1, std::nullopt, 2));
  view(expand(x, {5, -1, -1, -1, -1}));
  EXPECT_EQ(strides, (Shape{0, 2304 * s1, 64, 4608, 1}));
  EXPECT_EQ(offset, 768 + 2304);
}

TEST_F(CoordinatesTest, ASliceOfACatKnowsWhichPieceItIsIn) {
  TensorView* joined = cat({input({s0}), input({s1})}, 0);
  EXPECT_TRUE(inputPoint(*joined->definition(), {Sym::index("i", s0)}).exists.never());
  EXPECT_TRUE(inputPoint(*joined->definition(), {s0 + Sym::index("i", s1)}).exists.always());
  EXPECT_EQ(inputPoint(*joined->definition(), {Sym::index("i", s0 + s1)}).exists.clauses().size(), 1);
}

TEST_F(CoordinatesTest, ConditionsIgnoreOrderAndNoticeContradictions) {
  const Sym i = Sym::index("i", 100);
  Condition forward;
  Condition backward;
  for (const Sym& clause : {i - 10, 50 - i, i - 10, i}) {
    forward.add(clause);
  }
  backward.add(50 - i);
  backward.add(i - 10);
  EXPECT_EQ(forward, backward);
  forward.add(i - 50);
  EXPECT_FALSE(forward.never());
  forward.add(i - 51);
  EXPECT_TRUE(forward.never());
}

}  // namespace
}  // namespace nvf::reference
