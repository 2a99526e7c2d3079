#include <bit>
#include <initializer_list>

#include "format/tables.hpp"
#include "store/hdf5.hpp"

namespace tensortap::hdf5 {
namespace {

static_assert(std::endian::native == std::endian::little);
static_assert(sizeof(Step) == 56 && sizeof(Record) == 160 && sizeof(MeasurementRow) == 24,
              "Stored trials have these layouts");

struct Fields {
  DType dtype;
  std::initializer_list<const char*> names;
};

/// A compound type whose fields follow each other without padding.
Id packed(size_t size, std::initializer_list<Fields> groups) {
  Id type(H5Tcreate(H5T_COMPOUND, size));
  size_t offset = 0;
  for (const Fields& group : groups) {
    const Id member = element_type(group.dtype);
    for (const char* name : group.names) {
      check(H5Tinsert(type, name, offset, member));
      offset += size_of(group.dtype);
    }
  }
  return type;
}

Id sixteen_bit_float(size_t exponent_bits) {
  Id type(H5Tcopy(H5T_IEEE_F32LE));
  const size_t fraction_bits = 15 - exponent_bits;
  check(H5Tset_fields(type, 15, fraction_bits, exponent_bits, 0, fraction_bits));
  check(H5Tset_size(type, 2));
  check(H5Tset_ebias(type, (size_t{1} << (exponent_bits - 1)) - 1));
  return type;
}

Id boolean() {
  Id type(H5Tenum_create(H5T_STD_I8LE));
  for (const int8_t value : {0, 1})
    check(H5Tenum_insert(type, value != 0 ? "TRUE" : "FALSE", &value));
  return type;
}

}  // namespace

Id element_type(DType dtype) {
  const Session session;
  const auto copy = [](hid_t type) { return Id(H5Tcopy(type)); };
  switch (dtype) {
    case DType::float64:
      return copy(H5T_IEEE_F64LE);
    case DType::float32:
      return copy(H5T_IEEE_F32LE);
    case DType::float16:
      return sixteen_bit_float(5);
    case DType::bfloat16:
      return sixteen_bit_float(8);
    case DType::int8:
      return copy(H5T_STD_I8LE);
    case DType::int16:
      return copy(H5T_STD_I16LE);
    case DType::int32:
      return copy(H5T_STD_I32LE);
    case DType::int64:
      return copy(H5T_STD_I64LE);
    case DType::uint16:
      return copy(H5T_STD_U16LE);
    case DType::uint32:
      return copy(H5T_STD_U32LE);
    case DType::uint64:
      return copy(H5T_STD_U64LE);
    case DType::boolean:
      return boolean();
    case DType::complex64:
      return packed(8, {{DType::float32, {"r", "i"}}});
    case DType::complex128:
      return packed(16, {{DType::float64, {"r", "i"}}});
    // As a float type, HDF5 would read E4M3's largest numbers as NaN, so float8 stays bytes.
    case DType::float8_e4m3fn:
    case DType::float8_e5m2:
    case DType::uint8:
      break;
  }
  return copy(H5T_STD_U8LE);
}

Id step_type() {
  const Session session;
  return packed(sizeof(Step),
                {{DType::int64, {"global_step", "train_step", "eval_step", "predict_step"}},
                 {DType::float64, {"start_time", "seconds"}},
                 {DType::uint8, {"mode", "complete", "module_state", "update"}},
                 {DType::uint32, {"reserved"}}});
}

Id record_type() {
  const Session session;
  return packed(
      sizeof(Record),
      {{DType::uint32, {"tensor", "step", "order", "part", "shape", "value_file", "requested"}},
       {DType::uint8, {"dtype", "rank", "whole", "flags"}},
       {DType::uint64, {"element"}},
       {DType::float64, {"timestamp"}},
       {DType::int64,
        {"count", "nan_count", "positive_inf_count", "negative_inf_count", "zero_count"}},
       {DType::float64,
        {"min", "max", "abs_min", "sum", "l1", "deviation", "abs_deviation", "prod"}},
       {DType::uint64, {"checksum"}}});
}

Id measurement_type() {
  const Session session;
  return packed(sizeof(MeasurementRow),
                {{DType::uint32, {"step", "tensor", "part", "kind", "first", "count"}}});
}

}  // namespace tensortap::hdf5
