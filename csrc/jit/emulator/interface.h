// What the emulator and a kernel compiled for it know of each other. Both sides read this file,
// so it includes nothing.
#pragma once

namespace nvf::emulator {

class Grid;

// One thread's share of an mma.m16n8k16, in the order of the instruction's operands.
struct Fragments {
  float left[8];
  float right[4];
  float sums[4];
};

enum class Format { BFloat16, Half, Float8E4M3, Float8E5M2 };

// One thread's share of a wgmma. The left operand is in four words, or else described as the right one is.
struct GroupProduct {
  float* sums;
  int columns;
  Format left_format;
  Format right_format;
  bool adds;
  const unsigned* left_words;
  unsigned long long left;
  unsigned long long right;
  bool left_down;  // The depth goes down the operand's columns in shared memory.
  bool right_down;
};

// One copy of the copy engine, to the thread's own block or to several of its cluster.
struct BoxCopy {
  void* target;
  const void* map;
  int x;
  int y;
  int z;
  const void* barrier;
  int blocks;
};

constexpr int kOwnBlock = -1;  // As a rank.

// The GPU as a kernel sees it. The emulator updates the first three fields whenever it switches threads.
// Any function may throw, through the kernel's frames.
struct Machine {
  int thread;
  int block;
  char* shared_memory;

  Grid* grid;
  void (*check_load)(Grid*, const void* source, int bytes);
  void (*check_store)(Grid*, const void* target, int bytes);
  void (*load_enclosing)(Grid*, const char* byte, void* result);
  void (*prefetch)(Grid*, const void* byte);
  void (*copy_async)(Grid*, void* target, const void* source, bool valid);
  void (*wait_for_copies)(Grid*);
  void (*sync_block)(Grid*);
  unsigned (*shuffle)(Grid*, unsigned word, int source);
  unsigned (*match)(Grid*, unsigned word);
  void (*multiply_tiles)(Grid*, Fragments*);
  void (*load_tiles)(Grid*, unsigned* tiles, const void* row, bool transposes);
  void (*store_tiles)(Grid*, void* row, const unsigned* tiles);
  void (*start_product)(Grid*, GroupProduct*);
  void (*wait_for_products)(Grid*);
  void (*create_barrier)(Grid*, const void* barrier, int arrivals);
  void (*arrive_at_barrier)(Grid*, const void* barrier, int rank, int announced_bytes);
  void (*wait_for_phase)(Grid*, const void* barrier, unsigned parity);
  void (*copy_box)(Grid*, const BoxCopy*);
  void (*wait_for_earlier_kernels)(Grid*);
  void (*arrive_at_cluster)(Grid*, bool publish);
  void (*wait_for_cluster)(Grid*);
  void (*store_to_peer)(Grid*, unsigned* local, int rank, unsigned word);
  unsigned (*load_from_peer)(Grid*, const unsigned* local, int rank);
  void (*fail_index_check)(Grid*, const char* complaint);
  void (*fail_overflow)(Grid*);
};

// A compiled kernel's only symbol, under the name nvf_exported_kernel.
struct ExportedKernel {
  int thread_limit;
  int parameter_bytes;
  const Machine** machine;  // Set for the length of a launch.
  void (*run_thread)(void** arguments);
};

}  // namespace nvf::emulator
