// Activations, from memory to the image that the tensor cores read. A step's image is two atoms:
//
//     in natural order    atom a, chunk 4b + w  =  word w (8 values) of block 2a + b
//     otherwise           atom a, chunk 2w + c  =  pair 2a + c of word w, for blocks 0 to 3   (pairs as in widen.hip)
//
// A warp converts eight rows at a time, in place: the raw values land where the rows' image will be. Four lanes share a
// row, and each takes one word (8 values) of all four blocks.
#pragma once
#include "nvidia/copies.hip"
#include "nvidia/images.hip"
#include "nvidia/round_mx.hip"
#include "nvidia/widen.hip"

// Beside bf16 weights, an fp16 value is the sum of two bf16 values, and each has a plane of its own.
static_assert(kPlanes == (kAEncoding == AEncoding::wide && kAType != kOperandType ? 2 : 1));
static_assert(is_one_of(kAScaleLayout, Layout::plain, Layout::aiter, Layout::blocked, Layout::sm90_v1));

// Then A lands as the finished image.
constexpr bool kUsedAsItIs = kNaturalOrder && kAEncoding == AEncoding::wide && kPlanes == 1;

// Rows count the tile's tokens step by step: row r is token r % kTileM of step r / kTileM. The whole warp calls each
// method.
template <int kLandedAtomBytes = kAtomBytes>
class EightRows {
 public:
  // Rows `first` to `first + 7`, as far as they are below `count`, where row 0 is in `step`.
  METHOD EightRows(const KernelArguments& args, const Tile& tile, int step, u32 first, u32 count = kTileM)
      : args_(args), tile_(tile), step_(step), first_(first), count_(count) {}

  METHOD u64 first_addresses() const {
    if constexpr (kAEncoding == AEncoding::packed) return bits_of(codes_source()) | bits_of(scale_at(own_block_k()));
    return bits_of(values_source(0)) | bits_of(values_source(1));
  }

  // Neighbouring lanes copy neighbouring bytes to neighbouring places; otherwise each 16 bytes is a request of its own.
  METHOD void request(u8* images) const {
    if constexpr (kAEncoding == AEncoding::packed) {
      if (exists(own_row())) request_packed(images);
    } else {
      UNROLL for (int i = 0; i < 2; ++i) {
        const u32 row = copied_row(i);
        if (!exists(row)) continue;
        UNROLL for (int atom = 0; atom < 2; ++atom) {
          copy_or_zero<16>(landing(images, row, atom, lane_id() % 8), values_source(i) + 128 * atom,
                           copied_k(i) + 64 * atom);
        }
      }
    }
  }

  // Each lane has waited for its own copies.
  METHOD void convert(u8* landed, u8* images, float global_scale) const {
    Words<4> blocks[4] = {};
    __syncwarp();
    if (exists(own_row())) {
      UNROLL for (int block = 0; block < 4; ++block) blocks[block] = read(landed, block);
    }
    __syncwarp();
    if constexpr (kAEncoding == AEncoding::quantised) quantise(blocks, global_scale);
    if (!exists(own_row())) return;
    if constexpr (kPlanes == 2) {
      Words<4> remainders[4];
      UNROLL for (int i = 0; i < 16; ++i) split_fp16(blocks[i / 4][i % 4], remainders[i / 4][i % 4]);
      write(images + kPlaneBytes, remainders);
    }
    write(images, blocks);
  }

 private:
  static constexpr int kScalesPer32 = 32 / block_size(kAFormat);
  // Widening gives pairs (j, j + 4); 16-bit values come as neighbours (2j, 2j + 1).
  static constexpr bool kWidened =
      kAEncoding == AEncoding::packed || (kAEncoding == AEncoding::quantised && kAFormat == Format::nvfp4);

  DEVICE int word() { return lane_id() % 4; }
  METHOD u32 own_row() const { return first_ + lane_id() / 4; }
  METHOD bool exists(u32 row) const { return kTileM % 8 == 0 || row < count_; }
  METHOD int first_k(u32 row) const { return (step_ + row / kTileM) * kStepK; }
  METHOD Row source(u32 row) const { return activation_row(args_, tile_, row % kTileM); }

  // Of 16-bit values, eight lanes copy one line of a row.
  METHOD u32 copied_row(int i) const { return first_ + 4 * i + lane_id() / 8; }
  METHOD u32 copied_k(int i) const { return first_k(copied_row(i)) + 8 * (lane_id() % 8); }
  METHOD const u8* values_source(int i) const { return source(copied_row(i)).values + 2 * copied_k(i); }

  // Of FP4 values, a lane copies one block.
  METHOD u32 own_block_k() const { return first_k(own_row()) + 32 * word(); }
  METHOD const u8* codes_source() const { return source(own_row()).values + own_block_k() / 2; }

  // Swizzled as the image is, or for the reads that follow.
  DEVICE u8* landing(u8* images, u32 row, int atom, int chunk) {
    const u32 swizzle = kAEncoding == AEncoding::packed ? row % 8 : kUsedAsItIs ? row % kTileM % 8 : row % 2 * 4;
    return images + row / kTileM * kImageBytes + atom * kLandedAtomBytes + row % kTileM * 128 + (chunk ^ swizzle) * 16;
  }

  METHOD const u8* scale_at(u32 k) const {
    return source(own_row()).scales + scale_column_offset<kAScaleLayout>(k / block_size(kAFormat));
  }

  // The codes land in atom 0, and the words that hold their scales in atom 1.
  METHOD void request_packed(u8* images) const {
    const int k = own_block_k();
    copy_codes_or_zero(landing(images, own_row(), 0, word()), codes_source(), k);
    UNROLL for (int column = 0; column < kScalesPer32; ++column) {
      const u8* const scale = scale_at(k + 16 * column);
      copy_scale_word_or_zero<kAScaleLayout, kAScaleColumns>(landing(images, own_row(), 1, word()) + 4 * column,
                                                             align_down(scale, 4), misalignment(scale, 4) + 1,
                                                             k + 16 * column);
    }
  }

  METHOD Words<4> read(u8* landed, int block) const {
    if constexpr (kAEncoding == AEncoding::packed) {
      const int column = word() * kScalesPer32 / 4;
      const u32 byte = misalignment(scale_at(first_k(own_row()) + 32 * block + 16 * column), 4);
      return widen_word(at<u32>(landing(landed, own_row(), 0, block) + 4 * word()),
                        landing(landed, own_row(), 1, block)[4 * column + byte]);
    }
    return at<Words<4>>(landing(landed, own_row(), block / 2, block % 2 * 4 + word()));
  }

  DEVICE void quantise(Words<4> (&blocks)[4], float global_scale) {
    if constexpr (kAFormat == Format::nvfp4) {
      UNROLL for (int block = 0; block < 4; ++block) blocks[block] = round_to_nvfp4(blocks[block], global_scale);
    } else {
      if constexpr (kAType == DType::fp16) {
        UNROLL for (int i = 0; i < 16; ++i) blocks[i / 4][i % 4] = fp16_to_bf16_rounding_to_odd(blocks[i / 4][i % 4]);
      }
      round_to_mxfp4(blocks);
    }
  }

  // Two lanes share a block. Each quantises it with its own values first, and keeps that word.
  DEVICE Words<4> round_to_nvfp4(const Words<4>& own, float global_scale) {
    float values[16];
    UNROLL for (int j = 0; j < 4; ++j) {
      const u32 other = __shfl_xor_sync(kAllLanes, own[j], 1);
      UNROLL for (int half = 0; half < 2; ++half) {
        values[2 * j + half] = pair_value<kAType>(own[j], half);
        values[8 + 2 * j + half] = pair_value<kAType>(other, half);
      }
    }
    const QuantisedBlock<16> block =
        quantise_nv_block<Rule::vllm>(values, largest_magnitude_bits(values), global_scale);
    return widen_word(block.codes[0], block.scale);
  }

  DEVICE void split_fp16(u32& pair, u32& remainder) {
    const float low = pair_value<DType::fp16>(pair, 0);
    const float high = pair_value<DType::fp16>(pair, 1);
    pair = round_pair<DType::bf16>(low, high);
    // An infinity has no remainder; the subtraction would make it NaN.
    const auto rest = [](float value, float kept) { return value == kept ? 0.0f : value - kept; };
    remainder = round_pair<DType::bf16>(rest(low, pair_value<DType::bf16>(pair, 0)),
                                        rest(high, pair_value<DType::bf16>(pair, 1)));
  }

  // A word's values 2j and 2j + 1, and its values j and j + 4.
  DEVICE u32 neighbours(const Words<4>& pairs, int j) {
    return kWidened ? __byte_perm(pairs[2 * j % 4], pairs[2 * j % 4 + 1], j < 2 ? 0x5410 : 0x7632) : pairs[j];
  }
  DEVICE u32 four_apart(const Words<4>& pairs, int j) {
    return kWidened ? pairs[j] : __byte_perm(pairs[j / 2], pairs[2 + j / 2], j % 2 == 0 ? 0x5410 : 0x7632);
  }

  METHOD void write(u8* images, const Words<4> (&blocks)[4]) const {
    u8* const image = images + own_row() / kTileM * kImageBytes;
    UNROLL for (int j = 0; j < 4; ++j) {
      Words<4> chunk;
      UNROLL for (int i = 0; i < 4; ++i) chunk[i] = kNaturalOrder ? neighbours(blocks[j], i) : four_apart(blocks[i], j);
      const int place = kNaturalOrder ? j % 2 * 4 + word() : 2 * word() + j % 2;
      at<Words<4>>(image + image_offset(own_row() % kTileM, j / 2, place)) = chunk;
    }
  }

  const KernelArguments& args_;
  const Tile& tile_;
  int step_;
  u32 first_;
  u32 count_;
};
