// Trials whose checksums are right, and whose contents no writer would make.

#include <hdf5.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "scenario.hpp"

namespace tensortap {
namespace {

const std::string header = R"({"tensortap":{"version":1}})"
                           "\n";

std::string tensor_line(const std::string& name) {
  return R"({"tensor":{"number":0,"role":"weight","source":"","operation":"","collections":[],"name":")" +
         name + "\"}}\n";
}

class Stranger : public TrialTest {
 protected:
  Stranger() {
    write_finished(1);
    copy(attempt, outside);
    inotify_add_watch(watch, outside.c_str(), IN_OPEN);
  }
  ~Stranger() override { close(watch); }

  bool opened_outside() const {
    std::array<char, 4096> events{};
    return read(watch, events.data(), events.size()) > 0;
  }

  static std::string frame(const auto&... tables) {
    std::string body;
    std::vector<uint64_t> words;
    for (const auto table : {std::span<const std::byte>(std::as_bytes(std::span(tables)))...}) {
      words.push_back(table.size());
      body.append(reinterpret_cast<const char*>(table.data()), table.size());
    }
    words.push_back(XXH3_64bits(body.data(), body.size()));
    words.push_back(XXH3_64bits(words.data(), std::span(words).size_bytes()));
    return std::string(reinterpret_cast<char*>(words.data()), std::span(words).size_bytes()) + body;
  }

  /// Replaces the statistics by a journal of one frame, and any `more`.
  void forge(const std::string& catalog, const Shape& shapes = {},
             const std::vector<Record>& records = {}, const std::string& more = {}) {
    remove(attempt / "stats_000000.h5");
    std::ofstream(attempt / "journal_000000.log")
        << frame(catalog, shapes, std::vector<Step>(1), records) << more;
  }

  /// Deletes a dataset of one of the files, and lets `make` put something under its name.
  void replace(const std::string& file_name, const char* name,
               const std::function<void(hid_t)>& make) {
    const hid_t file = H5Fopen((attempt / file_name).c_str(), H5F_ACC_RDWR, H5P_DEFAULT);
    ASSERT_GE(H5Ldelete(file, name, H5P_DEFAULT), 0);
    make(file);
    ASSERT_GE(H5Fclose(file), 0);
    opened_outside();
  }

  /// The same, with a dataset of `size` elements that `configure` lays out.
  void replace(const std::string& file_name, const char* name, hid_t type, hsize_t size,
               const std::function<void(hid_t settings, hid_t space)>& configure) {
    replace(file_name, name, [&](hid_t file) {
      const hid_t settings = H5Pcreate(H5P_DATASET_CREATE);
      const hid_t space = H5Screate_simple(1, &size, nullptr);
      configure(settings, space);
      ASSERT_GE(H5Dclose(H5Dcreate2(file, name, type, space, H5P_DEFAULT, settings, H5P_DEFAULT)),
                0);
      H5Sclose(space);
      H5Pclose(settings);
    });
  }

  std::function<void()> read_all = [&] { elements(Trial(dir), 0); };
  std::string values = "values_000000.h5";
  fs::path outside = root / "outside";
  int watch = inotify_init1(IN_NONBLOCK);
};

TEST_F(Stranger, ANewerFormatIsRefusedByName) {
  forge(R"({"tensortap":{"version":4}})");
  EXPECT_THAT(read_all, fails_with<UnsupportedFormat>("format version 4", "upgrade"));
  EXPECT_THROW(verify_trial(dir), UnsupportedFormat);
  EXPECT_THROW(Writer(dir, {.resume = true}), UnsupportedFormat);
}

TEST_F(Stranger, ImpossibleShapesAndCountsAreDamage) {
  const Record good{.rank = 1, .whole = 1, .stats = {3}};
  forge(header + tensor_line("w"), {3}, {good});
  EXPECT_NO_THROW(read_all());
  const int64_t huge = int64_t{1} << 62;
  const std::vector<std::pair<Shape, Record>> cases{
      {{-3}, good},
      {{huge}, good},
      {{}, good},
      {{huge, 4}, {.rank = 2}},
      {Shape(33, 1), {.rank = 33, .stats = {1}}},
      {{3, 1, huge, 4, 0, 0}, {.rank = 2, .flags = Record::sharded, .stats = {3}}},
      {{3}, {.rank = 1, .stats = {3, 4}}},
      {{3}, {.rank = 1, .whole = 1, .flags = Record::reported, .stats = {3}}},
      {{3}, {.tensor = 1, .rank = 1, .stats = {3}}},
      {{3}, {.dtype = DType{200}, .rank = 1, .stats = {3}}}};
  for (const auto& [shape, record] : cases) {
    forge(header + tensor_line("w"), shape, {record});
    EXPECT_THAT(read_all, fails_with<DamagedTrial>("journal_000000.log", "malformed"));
  }
}

TEST_F(Stranger, ImpossibleMeasurementsAndFactsAreDamage) {
  // A row of measurements is a step, a tensor, a part, a kind, and the first and count of its
  // values.
  const auto read_with = [&](const std::array<uint32_t, 6>& row, const std::string& facts) {
    const std::string none;
    forge("{\"tensortap\":{\"version\":3}}\n" + tensor_line("w"), {}, {{.flags = Record::measured}},
          frame(none, none, std::array{99.0, 1.0}, facts, row, none, none));
    const Trial trial(dir);
    trial.facts();
    StepReader reader(trial);
    reader.next();
    return reader.measurement(reader.records()[0], MeasurementKind::update_size)[0];
  };
  const std::array<uint32_t, 6> good{0, 0, 0, 0, 0, 1};
  EXPECT_EQ(read_with(good, ""), 99);
  const std::vector<std::array<uint32_t, 6>> bad{{1, 0, 0, 0, 0, 1},          {0, 0, 0, 0, 2, 1},
                                                 {0, 0, 0, 0, UINT32_MAX, 1}, {0, 0, 0, 0, 0, 2},
                                                 {0, 0, 0, 1, 0, 2},          {0, 0, 0, 2, 0, 2}};
  for (const auto& row : bad)
    EXPECT_THAT([&] { read_with(row, ""); },
                fails_with<DamagedTrial>("journal_000000.log", "malformed"));
  for (const std::string facts :
       {"{", "[]", R"({"kind":"x","mode":"TRAIN","counters":[-1,0,0,0],"values":{}})"}) {
    EXPECT_THAT([&] { read_with(good, facts); }, fails_with<DamagedTrial>("journal_000000.log"));
    EXPECT_EQ(verify_trial(dir).damage.size(), 1);
  }
}

TEST_F(Stranger, AJobOfAbsurdSizeIsDamage) {
  forge(header + R"({"start":{"writers":4000000000000,"time":0}})");
  EXPECT_THAT(read_all, fails_with<DamagedTrial>("too many ranks"));
}

TEST_F(Stranger, ASizeIsCheckedAgainstTheFileBeforeItIsAllocated) {
  const auto in_chunks = [](hsize_t chunk) {
    return [chunk](hid_t settings, hid_t) { H5Pset_chunk(settings, 1, &chunk); };
  };
  constexpr int64_t count = int64_t{1} << 30;
  replace("stats_000000.h5", "catalog", H5T_STD_U8LE, count, in_chunks(1 << 22));
  EXPECT_THAT(read_all, fails_with<DamagedTrial>("stats_000000.h5", "claims more"));
  forge(header + tensor_line("w"), {count}, {{.rank = 1, .whole = 1, .stats = {count}}});
  replace(values, "0/w", H5T_IEEE_F32LE, count, in_chunks(1 << 20));
  EXPECT_THAT(read_all, fails_with<DamagedTrial>(values, "claims more"));
}

TEST_F(Stranger, ALongNameIsDamageAndNoMessageHoldsAnEscape) {
  forge(header + tensor_line(std::string(4097, 'w')));
  EXPECT_THAT(read_all, fails_with<DamagedTrial>("1 to 4096 bytes"));
  const auto escaped = AllOf(HasSubstr("\\x1b"), Not(HasSubstr("\x1b")));
  forge(header + tensor_line("\\u001b[2J"), {}, {{.stats = {1}}});
  EXPECT_THAT(read_all, testing::ThrowsMessage<TensorUnavailable>(escaped));
  EXPECT_THAT([&] { Trial(dir).tensor("\x1b[2J").value(0); },
              testing::ThrowsMessage<TensorUnavailableForStep>(escaped));
  forge(header + R"({"gap":{"text":"","mode":"\u001b[2J"}})");
  EXPECT_THAT(read_all, testing::ThrowsMessage<DamagedTrial>(escaped));
}

TEST_F(Stranger, NoSymbolicLinkIsFollowed) {
  for (const fs::path& path :
       {attempt / values, attempt / "stats_000000.h5", attempt, attempt.parent_path()}) {
    rename(path, root / "aside");
    create_symlink(path.has_extension() ? outside / path.filename() : outside, path);
    EXPECT_THAT(read_all, fails_with<DamagedTrial>(path.string(), "symbolic link"));
    remove(path);
    rename(root / "aside", path);
  }
  create_symlink(outside, dir / "latest");
  remove(dir / "worker_0" / "lock");
  create_symlink(outside / values, dir / "worker_0" / "lock");
  EXPECT_NO_THROW(read_all());
  EXPECT_THROW(Writer(dir, {.resume = true}), Error);
  EXPECT_FALSE(opened_outside());
}

TEST_F(Stranger, APipeInAFilesPlaceDoesNotHangTheReader) {
  for (const std::string& name : {values, std::string("stats_000000.h5")}) {
    remove(attempt / name);
    mkfifo((attempt / name).c_str(), 0600);
    EXPECT_THAT(read_all, fails_with<DamagedTrial>(name, "not a regular file"));
    EXPECT_EQ(verify_trial(dir).damage.count(attempt / name), 1);
  }
}

TEST_F(Stranger, NoneOfHdf5sWaysToAnotherFileIsTaken) {
  const std::string target = outside / values;
  const auto refused = [&] {
    EXPECT_THAT(read_all, fails_with<DamagedTrial>(values));
    EXPECT_FALSE(opened_outside());
  };
  replace(values, "0/w", [&](hid_t file) {
    H5Lcreate_external(target.c_str(), "0/w", file, "0/w", H5P_DEFAULT, H5P_DEFAULT);
  });
  refused();
  replace(values, "0/w", H5T_IEEE_F32LE, 3,
          [&](hid_t settings, hid_t) { H5Pset_external(settings, target.c_str(), 0, 12); });
  refused();
  replace(values, "0/w", H5T_IEEE_F32LE, 3, [&](hid_t settings, hid_t space) {
    const hsize_t zero = 0, one = 1, size = 3,
                  any = H5S_UNLIMITED;  // NOLINT(readability-isolate-declaration)
    H5Sset_extent_simple(space, 1, &size, &any);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, &zero, nullptr, &one, &any);
    H5Pset_virtual(settings, space, target.c_str(), "0/w", space);
  });
  refused();
}

TEST_F(Stranger, NoPluginIsLookedForAndTheProgramKeepsItsPluginPath) {
  // The group's links go through a filter that HDF5 then forgets.
  constexpr H5Z_filter_t number = 300;
  const H5Z_func_t unchanged = [](auto, auto, auto, size_t bytes, auto, auto) { return bytes; };
  const H5Z_class2_t filter{H5Z_CLASS_T_VERS, number, 1, 1, "test", nullptr, nullptr, unchanged};
  H5Zregister(&filter);
  replace(values, "0", [](hid_t file) {
    const hid_t settings = H5Pcreate(H5P_GROUP_CREATE);
    H5Pset_link_phase_change(settings, 0, 0);
    H5Pset_filter(settings, number, H5Z_FLAG_MANDATORY, 0, nullptr);
    H5Gclose(H5Gcreate2(file, "0", H5P_DEFAULT, settings, H5P_DEFAULT));
    ASSERT_GE(H5Lcreate_soft("/", file, "0/w", H5P_DEFAULT, H5P_DEFAULT), 0);
    H5Pclose(settings);
  });
  ASSERT_GE(H5Zunregister(number), 0);
  H5PLprepend(outside.c_str());

  EXPECT_THAT(read_all, fails_with<DamagedTrial>(values));
  resize_file(attempt / values, 20);
  EXPECT_THAT(read_all, fails_with<DamagedTrial>(values));
  EXPECT_FALSE(opened_outside());
  std::array<char, 4096> first{};
  H5PLget(0, first.data(), first.size());
  EXPECT_EQ(first.data(), outside);
  H5PLremove(0);
}

TEST_F(Stranger, AStrayHighNumberTakesNoTime) {
  std::ofstream(attempt / "stats_4000000000.h5") << "x";
  create_directory(dir / "worker_0" / "attempt_4000000000");
  EXPECT_THAT([&] { Trial(dir).steps(); }, fails_with<DamagedTrial>("missing"));
  EXPECT_EQ(verify_trial(dir).damage.size(), 4);
}

}  // namespace
}  // namespace tensortap
