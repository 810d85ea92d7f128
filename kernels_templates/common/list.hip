// The step before a grouped product. Its first workgroups list the tiles, and the others convert A where that is
// needed.
//
// In a layer they sort the slots by expert. Each workgroup counts all of them, and then places its own share, so none
// waits for another. Slots of one expert keep their order, so a call repeats bit for bit.
// The family defines begin_small_step(), and the generator chooses the file with convert_given_rows().
#pragma once
#include "common/slots.hip"
#include "common/workgroup.hip"

static_assert(kListThreads == kConvertingThreads);

constexpr int kListWaves = kListThreads / kWaveSize;
constexpr int kOwnExperts = ceil_div(kExperts, kListThreads);  // of each thread, and neighbours
constexpr int kExpertRoom = kOwnExperts * kListThreads;
constexpr int kTurnWords = kListThreads / 32;

struct ListMemory {
  u32 earlier[kExpertRoom];  // each expert's slots before this workgroup's; then the row of its next
  u32 later[kExpertRoom];
  u32 in_turn[kTurnWords][kExpertRoom];  // a bit for each thread whose slot of this turn is the expert's
  u32 of_waves[3][kListWaves];           // for each scan
};

struct Scanned {
  u32 before;  // of the threads before this one
  u32 total;
};

// The whole workgroup calls this. Zero is neutral to `join`.
template <typename Join>
DEVICE Scanned scan(u32 own, u32 (&of_waves)[kListWaves], Join join) {
  u32 before = 0;
  UNROLL for (int lanes = 1; lanes < kWaveSize; lanes *= 2) {
    const u32 other = from_other_lane(own, lanes);
    before = thread_id() & lanes ? join(before, other) : before;
    own = join(own, other);
  }
  const u32 wave = static_cast<u32>(thread_id()) / kWaveSize;
  if (thread_id() % kWaveSize == 0) of_waves[wave] = own;
  sync_workgroup();
  u32 total = 0;
  UNROLL for (u32 other = 0; other < kListWaves; ++other) {
    before = other < wave ? join(before, of_waves[other]) : before;
    total = join(total, of_waves[other]);
  }
  return {before, total};
}

DEVICE Scanned scan_sums(u32 own, u32 (&of_waves)[kListWaves]) {
  return scan(own, of_waves, [](u32 a, u32 b) { return a + b; });
}

DEVICE int own_expert(int index) { return thread_id() * kOwnExperts + index; }

// The rows of a thread's experts.
struct OwnRows {
  u32 first[kOwnExperts];
  u32 count[kOwnExperts];
};

DEVICE void write_list(const TileList& list, const OwnRows& rows, u32 groups, u32 (&of_waves)[kListWaves]) {
  const u32 height = list.tile_rows;
  u32 tiles[kOwnExperts];
  u32 own_tiles = 0;
  UNROLL for (int i = 0; i < kOwnExperts; ++i) own_tiles += tiles[i] = (rows.count[i] + height - 1) / height;
  Scanned place = scan_sums(own_tiles, of_waves);
  UNROLL for (int i = 0; i < kOwnExperts; ++i) {
    _Pragma("unroll 1") for (u32 tile = group_x(); tile < tiles[i]; tile += groups) {
      list.tiles[place.before + tile] = {static_cast<int>(rows.first[i] + tile * height),
                                         static_cast<u16>(own_expert(i)),
                                         static_cast<u16>(lesser(rows.count[i] - tile * height, height))};
    }
    place.before += tiles[i];
  }
  const u32 first_unused = place.total + group_x() * kListThreads + thread_id();
  _Pragma("unroll 1") for (u32 index = first_unused; index < list.length; index += groups * kListThreads)
      list.tiles[index] = {};
}

// ---- Groups that the caller has made. They are cut to the rows that exist and that no earlier group has.

DEVICE u32 given_number(const KernelArguments& args, int expert) {
  if (expert >= kExperts) return 0;
  return lesser(greater(static_cast<const int*>(experts_of(args).ids)[expert], 0), args.rows);
}

DEVICE OwnRows rows_by_counts(const KernelArguments& args) {
  OwnRows rows;
  UNROLL for (int i = 0; i < kOwnExperts; ++i) {
    rows.first[i] = own_expert(i) * static_cast<u32>(args.rows);
    rows.count[i] = given_number(args, own_expert(i));
  }
  return rows;
}

DEVICE OwnRows rows_by_ends(const KernelArguments& args, ListMemory& memory) {
  u32 ends[kOwnExperts];
  u32 last = 0;
  UNROLL for (int i = 0; i < kOwnExperts; ++i) last = ends[i] = greater(last, given_number(args, own_expert(i)));
  u32 next = scan(last, memory.of_waves[0], [](u32 a, u32 b) -> u32 { return greater(a, b); }).before;
  OwnRows rows;
  UNROLL for (int i = 0; i < kOwnExperts; ++i) {
    rows.first[i] = next;
    rows.count[i] = greater(ends[i], next) - next;
    next += rows.count[i];
  }
  return rows;
}

// ---- Slots

DEVICE Range own_slots(const KernelArguments& args) {
  const u32 slots = args.rows * kTopK;
  const u32 groups = experts_of(args).listing_groups;
  const u32 share = round_up((slots + groups - 1) / groups, kListThreads);
  return {static_cast<int>(group_x() * share), lesser((group_x() + 1) * share, slots)};
}

DEVICE void clear_counts(ListMemory& memory) {
  UNROLL for (int i = 0; i < kOwnExperts; ++i) {
    const int expert = i * kListThreads + thread_id();
    memory.earlier[expert] = memory.later[expert] = 0;
    UNROLL for (int word = 0; word < kTurnWords; ++word) memory.in_turn[word][expert] = 0;
  }
}

DEVICE OwnRows rows_by_slots(const KernelArguments& args, ListMemory& memory) {
  constexpr int kAtOnce = 8;
  const u32 first_own = own_slots(args).begin;
  _Pragma("unroll 1") for (u32 first = thread_id(); first < args.rows * kTopK; first += kAtOnce * kListThreads) {
    int experts[kAtOnce];
    experts_of_slots(args, first, kListThreads, experts);
    UNROLL for (int i = 0; i < kAtOnce; ++i) {
      u32* const counts = first + i * kListThreads < first_own ? memory.earlier : memory.later;
      if (experts[i] != kNoExpert) add_in_workgroup(counts[experts[i]], 1);
    }
  }
  sync_workgroup();
  OwnRows rows;
  u32 own_rows = 0;
  UNROLL for (int i = 0; i < kOwnExperts; ++i) {
    own_rows += rows.count[i] = memory.earlier[own_expert(i)] + memory.later[own_expert(i)];
  }
  u32 next = scan_sums(own_rows, memory.of_waves[0]).before;
  UNROLL for (int i = 0; i < kOwnExperts; ++i) {
    rows.first[i] = next;
    memory.earlier[own_expert(i)] += next;
    next += rows.count[i];
  }
  return rows;
}

// A slot's row follows those of the threads before it that have the same expert in this turn.
DEVICE void place_slots(const KernelArguments& args, ListMemory& memory) {
  const Range own = own_slots(args);
  const u32 own_word = static_cast<u32>(thread_id()) / 32;
  const u32 own_bit = 1u << thread_id() % 32;
  _Pragma("unroll 1") for (int first = own.begin; first < own.end; first += kListThreads) {
    const int slot = first + thread_id();
    const int expert = expert_of_slot(args, slot);
    if (expert != kNoExpert) add_in_workgroup(memory.in_turn[own_word][expert], own_bit);
    sync_workgroup();
    int row = -1;
    if (expert != kNoExpert) {
      row = memory.earlier[expert];
      UNROLL for (u32 word = 0; word < kTurnWords; ++word) {
        row += count_bits(memory.in_turn[word][expert] & (word < own_word ? ~0u : word == own_word ? own_bit - 1 : 0));
      }
      experts_of(args).inputs_of_rows[row] = input_of_slot(args, slot);
    }
    if (slot < own.end) experts_of(args).rows_of_slots[slot] = row;
    if (first + kListThreads >= own.end) break;
    sync_workgroup();
    if (expert != kNoExpert) {
      add_in_workgroup(memory.earlier[expert], 1);
      add_in_workgroup(memory.in_turn[own_word][expert], -own_bit);
    }
  }
}

extern "C" __global__ __launch_bounds__(kListThreads) void fp4jit_list(KERNEL_PARAMETERS) {
  WORKGROUP_MEMORY ListMemory memory;
  const KernelArguments args = KERNEL_ARGUMENTS;
  const ExpertArguments& experts = experts_of(args);
  const u32 groups = after_loading_routing(experts.listing_groups, args, experts.list.tiles, experts.next_list.tiles,
                                           experts.conversion.given, args.a_global_scale_device);
  if constexpr (kRouted) {
    clear_counts(memory);
    sync_workgroup();
  }
  begin_small_step(experts.is_listed);
  if (group_x() >= groups) return convert_given_rows(args, group_x() - groups, group_count_x() - groups);

  const OwnRows own = kRouted                         ? rows_by_slots(args, memory)
                      : kGrouping == Grouping::masked ? rows_by_counts(args)
                                                      : rows_by_ends(args, memory);
  write_list(experts.list, own, groups, memory.of_waves[1]);
  if (kGathers && experts.next_list.tiles) write_list(experts.next_list, own, groups, memory.of_waves[2]);
  if constexpr (kRouted) place_slots(args, memory);
}
