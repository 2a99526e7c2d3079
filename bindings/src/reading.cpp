#include <cmath>

#include <tensortap/histogram.hpp>
#include <tensortap/trial.hpp>

#include "bindings.hpp"

namespace tensortap::python {
namespace {

template <typename T>
nb::ndarray<nb::numpy> column(DType dtype, const std::vector<T>& values) {
  return to_numpy(Array::copy_of({values.data(), dtype, Shape{std::ssize(values)}}));
}

auto columns(const Series& series) {
  return std::pair(column(DType::int64, series.steps), column(DType::float64, series.values));
}

auto in_turn(const auto& read) {
  const ReaderTurn turn;
  return read();
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def("info", &Tensor::info, nb::rv_policy::copy, InTurn())
      .def("steps", &Tensor::steps, InTurn())
      .def("prev_steps", &Tensor::prev_steps, "step"_a, "n"_a.none(), "mode"_a, InTurn())
      .def("workers", &Tensor::workers, InTurn())
      .def("shape", &Tensor::shape, "step"_a, "mode"_a, "worker"_a, "part"_a.none(), InTurn())
      .def("timestamps", &Tensor::timestamps, InTurn())
      .def(
          "value",
          [](const Tensor& self, int64_t step, Mode mode, const std::string& worker,
             std::optional<size_t> part) {
            return to_numpy(in_turn([&] { return self.value(step, mode, worker, part); }));
          },
          "step"_a, "mode"_a, "worker"_a, "part"_a.none())
      .def(
          "reduction_value",
          [](const Tensor& self, int64_t step, std::string_view name, Mode mode,
             const std::string& worker) {
            return self.reduction_value(step, parse_quantity(name), mode, worker);
          },
          InTurn())
      .def(
          "reduction_values",
          [](const Tensor& self, int64_t step, Mode mode, const std::string& worker) {
            std::map<std::string_view, double> named;
            for (const auto& [statistic, value] : self.reduction_values(step, mode, worker))
              named[to_string(statistic)] = value;
            return named;
          },
          InTurn())
      .def("samples", &Tensor::samples, InTurn())
      .def("series", [](const Tensor& self, std::string_view name, Mode mode,
                        const std::string& worker) {
        return columns(in_turn([&] { return self.series(parse_quantity(name), mode, worker); }));
      });
}

void bind_records(nb::module_& module) {
  nb::class_<Step>(module, "Step", "A saved step.")
      .def_ro("mode", &Step::mode)
      .def_prop_ro("mode_step", &Step::mode_step)
      .def_prop_ro("global_step", &Step::global_step)
      .def_ro("start_time", &Step::start_time)
      .def_ro("seconds", &Step::seconds)
      .def_prop_ro("complete", [](const Step& self) { return self.complete != 0; })
      .def_prop_ro("update_skipped",
                   [](const Step& self) { return self.update == Update::skipped; })
      .def_prop_ro("module_training", [](const Step& self) {
        return self.module_state == ModuleState::unknown
                   ? std::nullopt
                   : std::optional(self.module_state == ModuleState::training);
      });
  nb::class_<Sample>(module, "Sample")
      .def_ro("step", &Sample::step)
      .def_ro("shape", &Sample::shape)
      .def_ro("parts", &Sample::parts)
      .def_ro("whole", &Sample::whole)
      .def_ro("counts_only", &Sample::counts_only)
      .def_prop_ro("dtype", [](const Sample& self) { return to_string(self.dtype); })
      .def_prop_ro("count", [](const Sample& self) { return self.stats.count; });
  nb::class_<Note>(module, "Note", "Something that a trial lacks, and why.")
      .def_prop_ro(
          "kind",
          [](const Note& self) { return self.kind == Note::Kind::gap ? "gap" : "not_observed"; })
      .def_prop_ro("step", [](const Note& self) { return self.counters[self.mode]; })
      .def_ro("mode", &Note::mode)
      .def_ro("worker", &Note::worker)
      .def_ro("text", &Note::text);
  nb::class_<Fact>(module, "Fact", "Something that the hook saw the program do.")
      .def_ro("kind", &Fact::kind)
      .def_ro("subject", &Fact::subject)
      .def_prop_ro("values",
                   [](const Fact& self) {
                     return std::map<std::string, Fact::Value>(self.values.begin(),
                                                               self.values.end());
                   })
      .def_ro("location", &Fact::location)
      .def_ro("source_line", &Fact::source_line)
      .def_ro("mode", &Fact::mode)
      .def_prop_ro("step", [](const Fact& self) { return self.counters[self.mode]; })
      .def_ro("worker", &Fact::worker)
      .def_ro("from_earlier_attempt", &Fact::from_earlier_attempt)
      .def("__repr__", [](const Fact& self) {
        return printable("<Fact " + self.kind + " at " + std::string(to_string(self.mode)) +
                         " step " + std::to_string(self.counters[self.mode]) + " on " +
                         self.worker + ">");
      });
}

}  // namespace

void bind_reading(nb::module_& module) {
  module.def(
      "histogram",
      [](const AnyArray& array, int bins) {
        const auto [stats, counts] = histogram(view_of(array), bins);
        const std::map<std::string, double> summary{
            {"min", stats.min},
            {"max", stats.max},
            {"num", stats.finite_count()},
            {"sum", stats.sum},
            {"sum_squares", std::pow(stats.finite(Statistic::l2), 2)}};
        return std::pair(summary, counts);
      },
      "The finite elements' summary, under TensorBoard's names, and the count in each bin.");
  bind_records(module);
  bind_tensor(module);
  nb::class_<Trial>(module, "Trial")
      .def(
          "__init__",
          [](Trial* self, const std::filesystem::path& path, std::optional<int64_t> begin,
             std::optional<int64_t> end) {
            new (self) Trial(path, {begin.value_or(0), end.value_or(StepRange().end)});
          },
          "path"_a, "begin"_a.none(), "end"_a.none(), InTurn())
      .def("refresh", &Trial::refresh, InTurn())
      .def(
          "state",
          [](const Trial& self, const std::string& worker) {
            return to_string(self.state(worker));
          },
          InTurn())
      .def("workers", &Trial::workers, InTurn())
      .def("notes", &Trial::notes, InTurn())
      .def("facts", &Trial::facts, InTurn())
      .def("series",
           [](const Trial& self, std::string_view name, Mode mode, const std::string& worker) {
             return columns(
                 in_turn([&] { return self.series(parse_quantity(name), mode, worker); }));
           })
      .def("collections", &Trial::collections, InTurn())
      .def(
          "tensor_names",
          [](const Trial& self, std::optional<int64_t> step, Mode mode,
             const std::vector<std::string>& patterns,
             const std::optional<std::string>& collection) {
            TensorQuery query{step, mode, {}, collection};
            for (const std::string& pattern : patterns) query.regex.emplace_back(pattern);
            return self.tensor_names(query);
          },
          "step"_a.none(), "mode"_a, "regex"_a, "collection"_a.none(), InTurn())
      .def("has_tensor", &Trial::has_tensor, InTurn())
      .def("tensor", &Trial::tensor, InTurn())
      .def("steps", &Trial::steps, InTurn())
      .def("modes", &Trial::modes, InTurn())
      .def("passed_by_all", &Trial::passed_by_all, InTurn())
      .def("step", &Trial::step, InTurn());
}

}  // namespace tensortap::python
