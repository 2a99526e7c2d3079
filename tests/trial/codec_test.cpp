#include <tensortap/codec.hpp>

#include <hwy/targets.h>
#include <zstd.h>

#include <map>

#include "support.hpp"

namespace tensortap {
namespace {

std::vector<std::byte> encoded(const std::vector<std::byte>& raw, size_t width) {
  std::vector<std::byte> buffer = raw;
  buffer.resize(encoded_bound(raw.size()));
  buffer.resize(encode_chunk(buffer, raw.size(), width).frame.size());
  return buffer;
}

size_t plain_zstd_size(const std::vector<std::byte>& raw) {
  std::vector<std::byte> plain(ZSTD_compressBound(raw.size()));
  return ZSTD_compress(plain.data(), plain.size(), raw.data(), raw.size(), 1);
}

TEST(Codec, WritesOneZstdFrameOfShuffledBytesOnEveryInstructionSet) {
  std::mt19937_64 random(4);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const int64_t width : {1, 2, 4, 8, 16, 56, 160}) {
      for (const int64_t count : {1, 63, 64, 513, 3001}) {
        const std::vector<std::byte> raw = random_bits(DType::uint8, {width * count}, random).bytes;
        const std::vector<std::byte> frame = encoded(raw, width);
        ASSERT_EQ(ZSTD_findFrameCompressedSize(frame.data(), frame.size()), frame.size());
        ASSERT_EQ(ZSTD_getFrameContentSize(frame.data(), frame.size()), raw.size());

        std::vector<std::byte> planes(raw.size());
        ZSTD_decompress(planes.data(), planes.size(), frame.data(), frame.size());
        for (size_t i = 0; i < raw.size(); ++i)
          ASSERT_EQ(planes[i % width * count + i / width], raw[i]);
        std::vector<std::byte> decoded(raw.size());
        decode_chunk({frame}, width, decoded);
        ASSERT_EQ(decoded, raw);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Codec, ShrinksNormallyDistributedFloats) {
  std::mt19937_64 random(5);
  std::vector<float> values(1 << 17);
  std::ranges::generate(values, [&] { return std::normal_distribution<float>(0, 0.02F)(random); });
  EXPECT_LT(encoded(floats(values).bytes, 4).size(), values.size() * 4 * 85 / 100);
  std::vector<uint16_t> halves;  // bfloat16
  halves.reserve(values.size());
  for (const float value : values) halves.push_back(std::bit_cast<uint32_t>(value) >> 16);
  EXPECT_LT(encoded(array_of(DType::bfloat16, halves).bytes, 2).size(),
            halves.size() * 2 * 68 / 100);
  // As a ReLU leaves them, they take less than zstd alone makes of them.
  for (float& value : values) value = std::max(value, 0.0F);
  const std::vector<std::byte> raw = floats(values).bytes;
  EXPECT_LT(encoded(raw, 4).size(), plain_zstd_size(raw));
}

TEST(Codec, LeavesRepeatsUnshuffledWherePlainZstdIsSmaller) {
  std::mt19937_64 random(8);
  std::vector<float> table(1 << 14);
  std::ranges::generate(table, [&] { return std::normal_distribution<float>()(random); });
  std::map<std::string, std::vector<float>> kinds;
  for (size_t i = 0, token = 0, shade = 0; i < 100'000; ++i) {
    if (i % 64 == 0) token = random() % 256;
    kinds["embeddings"].push_back(table[token * 64 + i % 64]);
    kinds["a broadcast"].push_back(table[i % 9001]);
    kinds["pixels"].push_back(table[(shade += random() % 3 - 1) % 256]);
    kinds["mostly zeros"].push_back(std::max(std::normal_distribution<float>(-1.5)(random), 0.0F));
  }
  for (const auto& [kind, values] : kinds) {
    const std::vector<std::byte> raw = floats(values).bytes;
    std::vector<std::byte> buffer = raw;
    buffer.resize(encoded_bound(raw.size()));
    const EncodedChunk chunk = encode_chunk(buffer, raw.size(), 4);
    const size_t checksum_bytes = 4;
    const size_t plain = plain_zstd_size(raw) + checksum_bytes;
    EXPECT_LE(chunk.frame.size(), plain) << kind;
    // A broadcast's planes are the smaller whenever zstd happens to find their period.
    EXPECT_EQ(chunk.shuffled, kind == "a broadcast" && chunk.frame.size() < plain) << kind;
    std::vector<std::byte> decoded(raw.size());
    decode_chunk(chunk, 4, decoded);
    EXPECT_EQ(decoded, raw) << kind;
  }
}

TEST(Codec, RefusesAFlippedBit) {
  std::mt19937_64 random(6);
  std::vector<std::byte> raw = random_bits(DType::float32, {1000}, random).bytes;
  std::vector<std::byte> frame = encoded(raw, 4);
  frame[2000] ^= std::byte{1};
  EXPECT_THAT([&] { decode_chunk({frame}, 4, raw); }, fails_with("checksum"));
}

TEST(ChunkGrid, CoversAnyShapeInRowMajorRuns) {
  std::mt19937_64 random(7);
  for (int round = 0; round < 500; ++round) {
    Shape shape(random() % 5);
    for (int64_t& size : shape) size = 1 + static_cast<int64_t>(random() % 12);
    const ChunkGrid grid(shape, 4, 4 * (1 + random() % 200));
    const ChunkGrid reread(grid.shape(), grid.chunk_shape());
    ASSERT_EQ(reread.chunks(), grid.chunks());
    int64_t next = 0;
    for (int64_t chunk = 0; chunk < grid.chunks(); next += grid.count(chunk++)) {
      ASSERT_EQ(grid.first(chunk), next);
      ASSERT_EQ(reread.first(chunk), next);
      ASSERT_LE(grid.count(chunk), grid.chunk_elements());
      for (size_t dim = 0; dim < shape.size(); ++dim)
        ASSERT_EQ(grid.origin(chunk)[dim] % grid.chunk_shape()[dim], 0);
    }
    ASSERT_EQ(next, TensorView({nullptr, DType::float32, shape}).count());
  }
}

}  // namespace
}  // namespace tensortap
