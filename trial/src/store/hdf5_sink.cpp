#include "store/hdf5_sink.hpp"

#include <fcntl.h>

#include <algorithm>
#include <limits>

namespace tensortap::hdf5 {

/// An open file of a virtual file driver, and that driver's callbacks.
struct Driver : H5FD_t {
  Sink* sink;

  static Sink& of(const H5FD_t* file) { return *static_cast<const Driver*>(file)->sink; }

  static herr_t attempt(H5FD_t* file, const auto& action) {
    Sink& sink = of(file);
    try {
      if (!sink.failure_) action(sink);
    } catch (const std::exception&) {
      sink.failure_ = std::current_exception();
    }
    return 0;
  }

  static void add_bookkeeping(H5FD_class_t& driver) {
    driver.fapl_size = sizeof(Sink*);
    driver.open = [](const char*, unsigned, hid_t access, haddr_t) -> H5FD_t* {
      return new Driver{{}, *static_cast<Sink* const*>(H5Pget_driver_info(access))};
    };
    driver.close = [](H5FD_t* file) {
      delete static_cast<Driver*>(file);
      return herr_t{0};
    };
    driver.query = [](const H5FD_t*, unsigned long* features) {
      *features = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_ACCUMULATE_METADATA |
                  H5FD_FEAT_AGGREGATE_SMALLDATA;
      return herr_t{0};
    };
    driver.get_eof = [](const H5FD_t* file, H5FD_mem_t) -> haddr_t { return of(file).written_; };
    driver.get_eoa = [](const H5FD_t* file, H5FD_mem_t) -> haddr_t { return of(file).claimed_; };
    driver.set_eoa = [](H5FD_t* file, H5FD_mem_t, haddr_t end) {
      of(file).claimed_ = end;
      return herr_t{0};
    };
  }

  static void add_transfers(H5FD_class_t& driver) {
    driver.read = [](H5FD_t* file, H5FD_mem_t, hid_t, haddr_t at, size_t size, void* out) {
      const std::span bytes(static_cast<std::byte*>(out), size);
      std::ranges::fill(bytes, std::byte{0});
      return attempt(file, [&](Sink& sink) { sink.file_.read(at, bytes); });
    };
    driver.write = [](H5FD_t* file, H5FD_mem_t, hid_t, haddr_t at, size_t size, const void* in) {
      return attempt(file, [&](Sink& sink) {
        sink.file_.write(at, {static_cast<const std::byte*>(in), size});
        sink.written_ = std::max<size_t>(sink.written_, at + size);
      });
    };
    driver.truncate = [](H5FD_t* file, hid_t, hbool_t) {
      return attempt(file, [](Sink& sink) { sink.file_.truncate(sink.written_ = sink.claimed_); });
    };
  }

  static hid_t registered() {
    H5FD_class_t driver{};
#ifdef H5FD_CLASS_VERSION
    driver.version = H5FD_CLASS_VERSION;
    driver.value = 511;  // 256 to 511 are for drivers that are not published.
#endif
    driver.name = "tensortap";
    driver.maxaddr = std::numeric_limits<int64_t>::max();
    driver.fc_degree = H5F_CLOSE_WEAK;
    std::ranges::copy(std::array<H5FD_mem_t, H5FD_MEM_NTYPES>{H5FD_FLMAP_DICHOTOMY}, driver.fl_map);
    add_bookkeeping(driver);
    add_transfers(driver);
    return check(H5FDregister(&driver));
  }
};

Sink::Sink(const std::filesystem::path& path) : file_(path, O_RDWR | O_CREAT | O_TRUNC) {
  file_.hide_from_children();
}

void Sink::attach(hid_t access) {
  static const hid_t driver = Driver::registered();
  Sink* const self = this;
  hdf5::check(H5Pset_driver(access, driver, static_cast<const void*>(&self)));
}

void Sink::check() const {
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace tensortap::hdf5
