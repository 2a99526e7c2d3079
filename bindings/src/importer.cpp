// Writes one worker of a trial from steps that another tool recorded.

#include <tensortap/writer.hpp>

#include "bindings.hpp"

namespace tensortap::python {
namespace {

class Importer {
 public:
  Importer(const std::filesystem::path& directory, const std::string& worker)
      : writer(directory, {.worker = worker, .world_size = 0}) {}

  void begin_step(Mode mode, int64_t mode_step, int64_t global_step) {
    if (global_step < counters_[Mode::global] || mode_step < counters_[mode]) {
      throw Error("step " + std::to_string(global_step) + " is out of order");
    }
    counters_[mode] = mode_step;
    counters_[Mode::global] = global_step;
    batch_ = {{.counters = counters_, .mode = mode}};
    counters_ = counters_.after(mode);
    parts_.clear();
  }

  void add_value(const TensorInfo& info, const AnyArray& array) {
    const TensorView tensor = view_of(array);
    Record& record = add(info, tensor.shape);
    record.dtype = tensor.dtype;
    record.whole = 1;
    record.stats = compute_stats(tensor);
    if (record.is_inline()) return copy_elements(tensor, 0, record.stats.count, &record.element);
    writer.write_value({batch_.step.global_step(), record.tensor, record.part, tensor.dtype,
                        ChunkGrid(tensor.shape, size_of(tensor.dtype))},
                       tensor);
  }

  void add_statistic(const TensorInfo& info, std::string_view name, double value,
                     const Shape& shape) {
    const Statistic statistic = parse_statistic(name);
    if (shape.size() > max_rank) throw Error("'" + info.name + "' has too many dimensions");
    Record& record = add(info, shape);
    record.flags = Record::reported;
    record.requested = set_of(statistic);
    batch_.measurements.emplace_back(
        record.order,
        Measurement{MeasurementKind::imported_statistics, {static_cast<double>(statistic), value}});
  }

  void end_step(double time) {
    batch_.step.start_time = time;
    writer.append(batch_);
    writer.flush_if_due();
  }

  /// A run that never finished is left unclosed, and so reads as interrupted.
  void finish(bool finished) {
    writer.flush();
    const std::string failure = finished ? writer.close(counters_) : writer.failure();
    if (!failure.empty()) throw Error(failure);
  }

  Writer writer;

 private:
  Record& add(const TensorInfo& info, std::span<const int64_t> shape) {
    check_name(info.name);
    const auto [entry, added] = numbers_.try_emplace(info.name, numbers_.size());
    if (added) writer.define(entry->second, info);
    batch_.records.push_back({.tensor = entry->second,
                              .order = static_cast<uint32_t>(batch_.records.size()),
                              .part = parts_[entry->second]++,
                              .shape = static_cast<uint32_t>(batch_.shapes.size()),
                              .rank = static_cast<uint8_t>(shape.size())});
    batch_.shapes.insert(batch_.shapes.end(), shape.begin(), shape.end());
    return batch_.records.back();
  }

  StepCounters counters_;
  StepBatch batch_;
  std::map<std::string, uint32_t> numbers_;
  std::map<uint32_t, uint32_t> parts_;
};

}  // namespace

void bind_importer(nb::module_& module) {
  nb::class_<Importer>(module, "Importer")
      .def(nb::init<const std::filesystem::path&, const std::string&>())
      .def("describe",
           [](Importer& self, const Collection& collection) { self.writer.describe(collection); })
      .def("report_not_observed",
           [](Importer& self, const std::string& text) {
             self.writer.note({Note::Kind::not_observed, text});
           })
      .def("begin_step", &Importer::begin_step)
      .def("add_value", &Importer::add_value, WithoutGil())
      .def("add_statistic", &Importer::add_statistic)
      .def("end_step", &Importer::end_step, WithoutGil())
      .def("finish", &Importer::finish, WithoutGil());
}

}  // namespace tensortap::python
