// The skeleton for large products on Hopper.
//
// A block stays for many tiles of 128 rows, and its warps have three roles. One thread has the copy engine
// fill a ring of stages. Eight warps multiply, and each leaves its rounded sums in a strip of shared
// memory. Eight more each take a strip through the epilogue, while the next tile is multiplied.
#pragma once

#include "mma/box_copies.cuh"
#include "mma/shared_tile.cuh"
#include "mma/warpgroups.cuh"
#include "product/strips.cuh"
#include "product/tile_walks.cuh"

// scheduler/product/tiled_tiling.h says what these mean.
struct TiledTiling {
  int width, factors, stages, blocks;
  bool left_down, right_down, has_addend, has_scales, promotes;
  int rows_ahead, multiplying_registers, finishing_registers;
};

// From its row or column `first` on. One that is not `batched` serves all batches.
struct Operand {
  const TensorMap* map;
  int first;
  bool batched;
};

// Of float8 operands. With a step of 0, one each for the whole product.
struct Scales {
  const float *of_rows, *of_columns;
  int step;
};

template <typename Left, typename Right, typename T, TiledTiling kTiling>
class TiledProduct {
 public:
  static constexpr int kRows = 128;
  static constexpr TileSize kClusterTile = {kRows * kTiling.blocks, kTiling.width};

  // One of the products that add into a tile. The sums so far are then multiplied by `scale`.
  struct Term {
    Operand left, rights[kTiling.factors];
    int depth;
    float scale;
  };

  // The holes count columns in vectors of 8. Where `inside` is false they touch no memory.
  //   start() comes before any access to global memory
  //   addend(batch, column, inside, Vector[factors])
  //   fetch(batch, row, column, inside) only loads, and returns a function that does the rest. That one takes
  //     the same four, a pointer to the first factor's sums there, and the reductions' terms to fill in
  template <typename Walk, int kTerms>
  static NVF_DEVICE void run(Walk walk, int clusters, const Term (&terms)[kTerms], Scales scales,
                             auto partials, auto start, auto addend, auto fetch) {
    // After a shuffle the compiler knows it to be uniform.
    const int warp = static_cast<int>(shuffle(threadIndex() / kWarp, 0));
    if (threadIndex() == 0) {
      createBarriers();
    } else if (threadIndex() == kWarp) {
      prefetchMap(*terms[0].left.map);
      prefetchMap(*terms[0].rights[0].map);
    }
    if constexpr (kTiling.blocks > 1) {
      arriveAtCluster<true>();
      waitForCluster();
    } else {
      syncBlock();
    }
    start();
    const Tiles<Walk> tiles{walk, static_cast<Word>(blockIndex()) / kTiling.blocks,
                            static_cast<Word>(clusters)};
    if (warp < kStrips) {
      resizeRegisters<kTiling.multiplying_registers, kFirstRegisters>();
      multiply(tiles, terms, warp);
    } else if (warp < 2 * kStrips) {
      resizeRegisters<kTiling.finishing_registers, kFirstRegisters>();
      finish(tiles, terms[0], warp - kStrips, scales, partials, addend, fetch);
    } else {
      resizeRegisters<kCopyingRegisters, kFirstRegisters>();
      if (threadIndex() == 2 * kStrips * kWarp) {
        copy(tiles, terms);
      }
    }
  }

 private:
  static constexpr int kDepth = 128 / sizeof(Left);
  static constexpr int kStrips = kRows / 16;
  static constexpr int kColumns = kTiling.width * kTiling.factors;
  static constexpr int kPanelBytes = 64 * 128;
  static constexpr int kLeftBytes = kRows * 128;
  static constexpr int kFactorBytes =
      kTiling.right_down ? (kTiling.width + 63) / 64 * kPanelBytes : kTiling.width * 128;
  static constexpr int kStageBytes = kLeftBytes + kTiling.factors * kFactorBytes;
  static constexpr int kPitch = kColumns + 8;  // Neighbouring rows start on different banks.
  static constexpr int kStripRows = 16 + (kTiling.has_scales ? 4 : kTiling.has_addend);
  // What joins the sums before their one rounding lies after them: the addend, then the scales of columns and
  // of rows.
  static NVF_DEVICE T* addendIn(T* strip) { return strip + 16 * kPitch; }
  static NVF_DEVICE float* scalesIn(T* strip) { return reinterpret_cast<float*>(strip + 17 * kPitch); }

  static constexpr int kFirstRegisters = 96;
  static constexpr int kCopyingRegisters =
      5 * kFirstRegisters - 2 * (kTiling.multiplying_registers + kTiling.finishing_registers);
  // No instruction may need more registers than a thread starts with.
  static constexpr int kWidestProduct = 128;

  // Each side of a handover waits at one barrier, and arrives at the other.
  struct Handover {
    Barrier filled, emptied;
  };

  static NVF_DEVICE char* stageAt(int stage) { return sharedMemory() + stage * kStageBytes; }
  static NVF_DEVICE T* stripAt(int strip) {
    return reinterpret_cast<T*>(stageAt(kTiling.stages)) + strip * kStripRows * kPitch;
  }
  static NVF_DEVICE Handover* ofStrip(int strip) {
    return reinterpret_cast<Handover*>(stripAt(kStrips)) + strip;
  }
  static NVF_DEVICE Handover* ofStage(int stage) { return ofStrip(kStrips + stage); }
  // Where the strips leave their columns' states, if the epilogue reduces those.
  static NVF_DEVICE Handover* ofTables() { return ofStage(kTiling.stages); }
  static NVF_DEVICE Word* tables() { return reinterpret_cast<Word*>(ofTables() + 1); }
  static NVF_DEVICE int rank() { return static_cast<int>(static_cast<Word>(blockIndex()) % kTiling.blocks); }

  struct Ring {
    int stage = 0;
    Word parity = 0;

    NVF_DEVICE void advance() {
      if (++stage == kTiling.stages) {
        stage = 0, parity ^= 1;
      }
    }
  };

  template <typename Walk>
  struct Tiles {
    Walk walk;
    Word number, step;

    NVF_DEVICE bool next(Tile& tile) {
      const bool found = walk.find(number, tile);
      number += step;
      tile.first_row += rank() * kRows;
      return found;
    }
  };

  static NVF_DEVICE void createBarriers() {
    for (int stage = 0; stage < kTiling.stages; ++stage) {
      createBarrier(&ofStage(stage)->filled, 1);
      createBarrier(&ofStage(stage)->emptied, kStrips * kTiling.blocks);
    }
    for (int strip = 0; strip < kStrips; ++strip) {
      createBarrier(&ofStrip(strip)->filled, kWarp);
      createBarrier(&ofStrip(strip)->emptied, kWarp);
    }
    createBarrier(&ofTables()->filled, kStrips * kWarp);
    createBarrier(&ofTables()->emptied, kStrips * kWarp);
    publishBarriers();
  }

  // kSharers blocks need the same operand, so each copies its part of every box for all.
  template <int kExtent, bool kDown, int kSharers, bool kClipsDepth>
  static NVF_DEVICE void copyOperand(char* target, Operand operand, int line, int k, int end_k, int of_tile,
                                     Barrier* barrier) {
    const int first = operand.first + line, batch = operand.batched ? of_tile : 0;
    const int part = kSharers > 1 ? rank() * ((kDown ? kDepth : kExtent) / kSharers) : 0;
    if constexpr (!kDown) {
      copyBox<kSharers>(target + part * 128, *operand.map, {k, first + part, batch}, barrier);
    } else {
      // To clip, both slow axes step along the depth. A box that starts early has zeros in place of the next
      // group.
      const int early = k + kDepth > end_k ? k + kDepth - end_k : 0;
#pragma unroll
      for (int panel = 0; panel * 64 < kExtent; ++panel) {
        const Corner corner{first + panel * 64, kClipsDepth ? part - early : k + part,
                            kClipsDepth ? k : batch};
        copyBox<kSharers>(target + panel * kPanelBytes + part * 128, *operand.map, corner, barrier);
      }
    }
  }

  template <typename Walk, int kTerms>
  static NVF_DEVICE void copy(Tiles<Walk> tiles, const Term (&terms)[kTerms]) {
    Ring ring;
    for (Tile tile{}; tiles.next(tile);) {
#pragma unroll
      for (const Term& term : terms) {
        const int end_k = tile.endOf(term.depth);
#pragma unroll 1
        for (int k = tile.first_k; k < end_k; k += kDepth, ring.advance()) {
          Barrier* const filled = &ofStage(ring.stage)->filled;
          waitForPhase(&ofStage(ring.stage)->emptied, ring.parity ^ 1);
          arriveExpecting(filled, kStageBytes);
          copyOperand<kRows, kTiling.left_down, 1, Walk::kClipsDepth>(
              stageAt(ring.stage), term.left, tile.first_row, k, end_k, tile.batch, filled);
#pragma unroll
          for (int i = 0; i < kTiling.factors; ++i) {
            copyOperand<kTiling.width, kTiling.right_down, kTiling.blocks, Walk::kClipsDepth>(
                stageAt(ring.stage) + kLeftBytes + i * kFactorBytes, term.rights[i], tile.first_column, k,
                end_k, tile.right_batch, filled);
          }
        }
      }
    }
    // The block must outlast its peer's arrivals.
#pragma unroll 1
    for (int i = 0; kTiling.blocks > 1 && i < kTiling.stages; ++i, ring.advance()) {
      waitForPhase(&ofStage(ring.stage)->emptied, ring.parity ^ 1);
    }
  }

  using Sums = float[kColumns / 2];

  template <int kTerms>
  static NVF_DEVICE void multiply(auto tiles, const Term (&terms)[kTerms], int strip) {
    Ring ring;
    Word parity = 0;
    for (Tile tile{}; tiles.next(tile); parity ^= 1) {
      Sums sums = {};
#pragma unroll
      for (const Term& term : terms) {
        pinInPlace(sums);
#pragma unroll 1
        for (int left = tile.endOf(term.depth) - tile.first_k; left > 0; left -= kDepth, ring.advance()) {
          addStage(sums, ring, strip / 4);
        }
        pinInPlace(sums);
#pragma unroll
        for (float& sum : sums) {
          sum = term.scale == 1 ? sum : sum * term.scale;
        }
      }
      waitForPhase(&ofStrip(strip)->emptied, parity);
      leaveSums(sums, stripAt(strip));
      arrive(&ofStrip(strip)->filled);
    }
  }

  // While one warpgroup waits for its products, the other's keep the tensor cores busy.
  static NVF_DEVICE void addStage(Sums& sums, Ring ring, int warpgroup) {
    Sums of_stage;
    const Word stage = sharedAddress(stageAt(ring.stage));
    waitForPhase(&ofStage(ring.stage)->filled, ring.parity);
    beginProducts();
    startProducts<!kTiling.promotes>(kTiling.promotes ? of_stage : sums, stage, warpgroup, 0);
#pragma unroll
    for (int step = 1; step < 4; ++step) {
      startProducts<true>(kTiling.promotes ? of_stage : sums, stage, warpgroup, step);
    }
    commitProducts();
    waitForProducts();
    if (kTiling.blocks == 1 && laneIndex() == 0) {
      arrive(&ofStage(ring.stage)->emptied);
    } else if (kTiling.blocks > 1 && laneIndex() < kTiling.blocks) {
      arriveAtPeer(&ofStage(ring.stage)->emptied, laneIndex());
    }
    if constexpr (kTiling.promotes) {
      pinInPlace(of_stage);
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) {
        sums[i] += of_stage[i];
      }
    }
  }

  // A step is a quarter of a stage's depth.
  template <bool kAdds, int kFirst = 0>
  static NVF_DEVICE void startProducts(float* sums, Word stage, int warpgroup, int step) {
    constexpr int kPiece = kColumns - kFirst < kWidestProduct ? kColumns - kFirst : kWidestProduct;
    const auto along = [&](bool down) { return step * (down ? 16 * 128 : 32); };
    startProduct<Left, kPiece, kAdds, kTiling.left_down, kTiling.right_down, Right>(
        sums + kFirst / 2,
        describeTile(stage + warpgroup * kPanelBytes, along(kTiling.left_down), kPanelBytes),
        describeTile(stage, kLeftBytes + kFirst * 128 + along(kTiling.right_down), kPanelBytes));
    if constexpr (kFirst + kPiece < kColumns) {
      startProducts<kAdds, kFirst + kPiece>(sums, stage, warpgroup, step);
    }
  }

  static NVF_DEVICE void leaveSums(const Sums& sums, T* strip) {
#pragma unroll
    for (int first = 0; first < kColumns; first += 16) {
      Word tiles[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = i % 2 * 8 + laneIndex() / 4, column = first + i / 2 * 8 + laneIndex() % 4 * 2;
        float pair[2] = {sums[first / 2 + 2 * i], sums[first / 2 + 2 * i + 1]};
        if constexpr (kTiling.has_scales) {
          const float of_row = load(scalesIn(strip) + kColumns + row);
          const auto of_columns = loadVector<2, 8>(scalesIn(strip) + column);
          pair[0] *= of_row * of_columns[0], pair[1] *= of_row * of_columns[1];
        }
        if constexpr (kTiling.has_addend) {
          const auto added = loadVector<2, 4>(addendIn(strip) + column);
          pair[0] += added[0], pair[1] += added[1];
        }
        tiles[i] = pack<T, 2>(pair).words[0];
      }
      storeTiles(strip + laneIndex() % 16 * kPitch + first + laneIndex() / 16 * 8, tiles);
    }
  }

  static NVF_DEVICE void leaveAddend(auto addend, const StripPlace& place, T* row) {
    if (laneIndex() < kTiling.width / 8) {
      Vector<T, 8> vectors[kTiling.factors];
      addend(place.batch, place.first_vector + laneIndex(),
             place.first_vector + laneIndex() < place.end_vector, vectors);
#pragma unroll
      for (int i = 0; i < kTiling.factors; ++i) {
        storePacked<16>(row + i * kTiling.width + 8 * laneIndex(), vectors[i]);
      }
    }
  }

  static NVF_DEVICE void leaveScales(Scales scales, const Term& term, const StripPlace& place,
                                     float* target) {
#pragma unroll
    for (int at = 0; at < kColumns; at += kWarp) {
      const int column = 8 * place.first_vector + at % kTiling.width + laneIndex();
      store(target + at + laneIndex(),
            load(scales.of_columns + (term.rights[at / kTiling.width].first + column) * scales.step,
                 column < 8 * place.end_vector));
    }
    if (const int row = place.first_row + laneIndex(); laneIndex() < 16) {
      store(target + kColumns + laneIndex(), load(scales.of_rows + row * scales.step, row < place.end_row));
    }
  }

  template <typename Partial>
  static NVF_DEVICE void finish(auto tiles, const Term& term, int number, Scales scales, Partial partials,
                                auto addend, auto fetch) {
    using OwnStrip = Strip<T, kTiling.width, kPitch, kTiling.rows_ahead, Partial>;
    constexpr bool kMerges = Partial::kReduces == Reduces::Columns;
    const auto place_of = [&](const Tile& tile, int strip) {
      return StripPlace{tile.batch, tile.first_row + 16 * strip, tile.end_row, tile.first_column / 8,
                        tiles.walk.columns / 8};
    };
    const auto offer_strip = [&](Tile& tile) {
      if (!tiles.next(tile)) {
        return false;
      }
      const StripPlace place = place_of(tile, number);
      if constexpr (kTiling.has_addend) {
        leaveAddend(addend, place, addendIn(stripAt(number)));
      }
      if constexpr (kTiling.has_scales) {
        leaveScales(scales, term, place, scalesIn(stripAt(number)));
      }
      arrive(&ofStrip(number)->emptied);
      return true;
    };
    Tile next{};
    Word parity = 0;
    for (bool has_next = offer_strip(next); has_next; parity ^= 1) {
      const Tile tile = next;
      const auto wait = [&] {
        waitForPhase(&ofStrip(number)->filled, parity);
        if constexpr (kMerges) {
          waitForPhase(&ofTables()->emptied, parity ^ 1);
        }
      };
      OwnStrip(stripAt(number), place_of(tile, number))
          .finish(fetch, wait, partials, tables() + number * OwnStrip::kTableWords);
      has_next = offer_strip(next);
      if constexpr (kMerges) {
        arrive(&ofTables()->filled);
        waitForPhase(&ofTables()->filled, parity);
        OwnStrip(stripAt(0), place_of(tile, 0))
            .template mergeColumn<kStrips>(number * kWarp + laneIndex(), tables(), partials);
        arrive(&ofTables()->emptied);
      }
    }
  }
};
