// The part of the PyTorch adapter that runs for every tensor. In Python it cost more than reading
// a small tensor does. PyTorch is reached through its Python objects and DLPack, and is not linked.

#include <list>

#include <tensortap/gpu.hpp>

#include "bindings.hpp"
#include "engine.hpp"

namespace tensortap::python {
namespace {

/// DLPack's table of C functions, `DLPackExchangeAPI`, as of major version 1.
struct Exchange {
  uint32_t major_version;
  uint32_t minor_version;
  std::array<void*, 4> unused;
  int (*describe)(void* object, nb::dlpack::dltensor* out);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** out);
};

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

/// One piece of a tensor that is not plain: its values and, for a shard, where they lie.
struct Piece {
  AnyArray values;
  Shape whole_shape{};
  Shape offset{};
};

/// The one way by which PyTorch's tensors reach the port. It reads plain ones in place, and has
/// `functions`, which is the module `_tensors`, put any other into a form that it can read.
class TorchFeed {
 public:
  TorchFeed(Engine& engine, const nb::handle& torch, nb::object functions)
      : port_(engine.port),
        tensor_type_(torch.attr("Tensor")),
        parameter_type_(torch.attr("nn").attr("Parameter")),
        current_pass_(torch.attr("_C").attr("_current_graph_task_id")),
        functions_(std::move(functions)) {
    // Before PyTorch 2.10 there is no table, and no tensor counts as plain.
    const nb::object table = nb::getattr(tensor_type_, "__dlpack_c_exchange_api__", nb::none());
    if (!nb::isinstance<nb::capsule>(table)) return;
    const auto* exchange = static_cast<const Exchange*>(nb::borrow<nb::capsule>(table).data());
    if (exchange->major_version == 1 && exchange->describe != nullptr) exchange_ = exchange;
  }

  void record(const std::vector<Id>& ids, const nb::list& tensors) const {
    Batch batch;
    batch.tensors.reserve(ids.size());
    auto id = ids.begin();
    for (const nb::handle tensor : tensors) {
      const bool frozen = is_parameter(tensor) && !asks_for_gradient(tensor);
      add(batch, id_of(*id++), tensor, frozen);
    }
    hand_over(batch);
  }

  void record_one(Id id, nb::handle tensor) const {
    if (const std::optional<TensorView> view = plain_view(tensor)) {
      const nb::gil_scoped_release release;
      return port_.record(id_of(id), *view);
    }
    Batch batch;
    add(batch, id_of(id), tensor, false);
    hand_over(batch);
  }

  /// Takes tuples that begin with a parameter and the id of its gradient.
  void record_gradients(const nb::list& parameters) const {
    Batch batch;
    batch.tensors.reserve(parameters.size());
    const nb::list gradients;
    for (const nb::handle entry : parameters) {
      const nb::handle parameter = PyTuple_GetItem(entry.ptr(), 0);
      const nb::object gradient = nb::getattr(parameter, grad_);
      if (gradient.is_none() || !asks_for_gradient(parameter)) continue;
      PyList_Append(gradients.ptr(), gradient.ptr());
      add(batch, id_of(nb::cast<Id>(nb::handle(PyTuple_GetItem(entry.ptr(), 1)))), gradient, false);
    }
    hand_over(batch);
  }

  /// A callback for autograd. It is given a gradient or, with a `slot`, those of a whole node.
  struct Receiver {
    void operator()(nb::handle given) const {
      const nb::object gradient = slot < 0 ? nb::borrow(given) : nb::object(given[slot]);
      TorchFeed& self = *nb::inst_ptr<TorchFeed>(feed);
      if (gradient.is_none() || !self.pass_trains(on_pass)) return;
      if (id) self.record_one(*id, gradient);
      if (!part) return;
      self.guard("the loss's gradient",
                 [&] { self.port_.loss_gradient(*part, self.readable(gradient).view); });
    }

    nb::object feed;
    /// Is called once in each backward pass, and returns whether the pass is one of training.
    nb::object on_pass;
    std::optional<Id> id{};
    std::optional<LossPart> part{};
    int slot = -1;
  };

  /// Records a layer's output, and arranges the same for its gradient.
  void record_output(std::pair<std::optional<Id>, std::optional<Id>> ids, nb::handle tensor,
                     const nb::object& on_pass) const {
    if (ids.first) record_one(*ids.first, tensor);
    if (ids.second) await_gradient(tensor, {nb::find(this), on_pass, ids.second});
  }

  /// Has `on_pass` called when a backward pass reaches the tensor.
  void watch(nb::handle tensor, const nb::object& on_pass) const {
    await_gradient(tensor, {nb::find(this), on_pass});
  }

  void record_loss(Id id, nb::handle loss, const nb::object& on_pass) const {
    const nb::object node = nb::getattr(loss, grad_fn_);
    const std::string name = node.is_none() ? "" : nb::cast<std::string>(node.attr(name_)());
    const Readable values = readable(loss);
    std::optional<LossPart> part;
    {
      const nb::gil_scoped_release release;
      part = port_.record_loss(id_of(id), values.view, name);
    }
    await_gradient(loss, {nb::find(this), on_pass, {}, part});
  }

  /// Takes (parameter, id of its gradient) by any key.
  void show_old_gradients(const nb::dict& watched) const {
    for (const auto [owner, entry] : watched) {
      const nb::object old = nb::getattr(entry[0], grad_);
      const TensorId id = id_of(nb::cast<Id>(entry[1]));
      const bool dense = old.type().is(tensor_type_) && !old.attr(is_sparse_).is(Py_True);
      port_.old_gradient(id, dense ? std::optional(readable(old).view) : std::nullopt);
    }
  }

  void show_scale(nb::handle scale) const {
    port_.loss_scaled(scale.is_none() ? std::nullopt : std::optional(readable(scale).view));
  }

  void show_overflow(nb::handle found) const { port_.overflow(readable(found).view); }

 private:
  /// Tensors that go to the port together, and the memory of those that are not plain.
  struct Batch {
    std::vector<Handover> tensors;
    std::list<Piece> pieces;
  };
  /// A view, and what owns its memory if the tensor does not.
  struct Readable {
    std::optional<AnyArray> owner;
    TensorView view;
  };

  /// Like Port::guard, but Ctrl-C goes through.
  void guard(std::string_view what, const auto& capture) const {
    try {
      capture();
    } catch (nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      port_.guard(what, [&] { throw Error(nb::str(error.value()).c_str()); });
    } catch (const std::exception&) {
      port_.guard(what, [] { throw; });
    }
  }

  void add(Batch& batch, TensorId id, nb::handle tensor, bool frozen) const {
    if (const std::optional<TensorView> view = plain_view(tensor))
      return batch.tensors.push_back({id, *view, frozen});
    const Request request = port_.request(id);
    if (!request.due) return;
    const std::string& name = port_.info_of(id).name;
    guard(name, [&] {
      const auto [pieces, lack] = nb::cast<std::pair<nb::list, std::string>>(
          functions_.attr("pieces")(tensor, request.whole));
      if (!lack.empty()) port_.report(Note::Kind::not_observed, name + ": " + lack);
      for (const nb::handle piece : pieces) add_piece(batch, {id, {}, frozen}, piece);
    });
  }

  /// `given` is a `_tensors.Piece`.
  void add_piece(Batch& batch, Handover handover, nb::handle given) const {
    Piece& piece = batch.pieces.emplace_back(Piece{nb::cast<AnyArray>(given[0])});
    handover.view = view_of(piece.values);
    if (const nb::object sparse = given[2]; !sparse.is_none()) {
      const auto indices = nb::cast<AnyArray>(sparse[0]);
      return port_.record_sparse(handover.id, handover.view, view_of(indices),
                                 nb::cast<Shape>(sparse[1]));
    }
    if (const nb::object shard = given[1]; !shard.is_none()) {
      piece.whole_shape = nb::cast<Shape>(shard[0]);
      piece.offset = nb::cast<Shape>(shard[1]);
      handover.shard = {piece.whole_shape, piece.offset};
    }
    batch.tensors.push_back(handover);
  }

  void hand_over(const Batch& batch) const {
    const nb::gil_scoped_release release;
    port_.record(batch.tensors);
  }

  Readable readable(nb::handle tensor) const {
    if (const std::optional<TensorView> view = plain_view(tensor)) return {std::nullopt, *view};
    Readable result{nb::cast<AnyArray>(functions_.attr("export")(tensor)), {}};
    if (result.owner) result.view = view_of(*result.owner);
    return result;
  }

  void await_gradient(nb::handle tensor, Receiver receiver) const {
    const nb::object node = nb::getattr(tensor, grad_fn_);
    if (node.is_none()) return;
    if (!nb::getattr(tensor, base_).is_none())
      return static_cast<void>(functions_.attr("on_gradient")(tensor, std::move(receiver)));
    receiver.slot = nb::cast<int>(nb::getattr(tensor, output_nr_));
    node.attr(register_prehook_)(std::move(receiver));
  }

  bool pass_trains(const nb::object& on_pass) {
    const auto pass = nb::cast<int64_t>(current_pass_());
    if (std::exchange(last_pass_, pass) != pass) last_pass_trains_ = nb::cast<bool>(on_pass());
    return last_pass_trains_;
  }

  /// Valid while the tensor lives unchanged. Nothing unless its memory holds its values as they
  /// are.
  std::optional<TensorView> plain_view(nb::handle tensor) const {
    const nb::handle type = tensor.type();
    if (exchange_ == nullptr || !(type.is(tensor_type_) || type.is(parameter_type_)))
      return std::nullopt;
    nb::dlpack::dltensor described;
    void* stream = nullptr;
    if (exchange_->describe(tensor.ptr(), &described) != 0 ||
        (described.device.device_type == nb::device::cuda::value &&
         exchange_->current_stream(nb::device::cuda::value, described.device.device_id, &stream) !=
             0)) {
      PyErr_Clear();  // It is sparse, nested or the like.
      return std::nullopt;
    }
    const std::optional<DType> dtype = dtype_of(described.dtype);
    const bool on_gpu = described.device.device_type == nb::device::cuda::value && gpu_available();
    // DLPack drops the conjugate and negative bits, and a tensor of zeros may have no memory.
    if (!dtype || is_complex(*dtype) || described.data == nullptr ||
        (!on_gpu && described.device.device_type != nb::device::cpu::value) ||
        tensor.attr(is_neg_)().is(Py_True)) {
      return std::nullopt;
    }
    const auto rank = static_cast<size_t>(described.ndim);
    return TensorView{static_cast<const std::byte*>(described.data) + described.byte_offset,
                      *dtype,
                      {described.shape, rank},
                      {described.strides, described.strides == nullptr ? 0 : rank},
                      on_gpu ? Device{Device::Type::cuda, described.device.device_id} : Device(),
                      stream};
  }

  bool is_parameter(nb::handle tensor) const {
    return tensor.type().is(parameter_type_) ||
           (!tensor.type().is(tensor_type_) && nb::isinstance(tensor, parameter_type_));
  }

  bool asks_for_gradient(nb::handle tensor) const {
    return nb::getattr(tensor, requires_grad_).is(Py_True);
  }

  Port& port_;
  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object current_pass_;
  nb::object functions_;
  const Exchange* exchange_ = nullptr;
  int64_t last_pass_ = -1;
  bool last_pass_trains_ = false;
  nb::object base_ = interned("_base");
  nb::object grad_ = interned("grad");
  nb::object grad_fn_ = interned("grad_fn");
  nb::object is_neg_ = interned("is_neg");
  nb::object is_sparse_ = interned("is_sparse");
  nb::object name_ = interned("name");
  nb::object output_nr_ = interned("output_nr");
  nb::object register_prehook_ = interned("register_prehook");
  nb::object requires_grad_ = interned("requires_grad");
};

/// Whether the tables' values are, in order, the very objects in `members`.
bool still_hold(const nb::list& tables, const nb::list& members) {
  auto member = members.begin();
  for (const nb::handle table : tables) {
    for (const auto [key, value] : nb::cast<nb::dict>(table)) {
      if (member == members.end() || !value.is(*member)) return false;
      ++member;
    }
  }
  return member == members.end();
}

}  // namespace

void bind_torch_feed(nb::module_& module) {
  nb::class_<TorchFeed::Receiver>(module, "GradientReceiver")
      .def("__call__", &TorchFeed::Receiver::operator());
  nb::class_<TorchFeed>(module, "TorchFeed")
      .def(nb::init<Engine&, nb::handle, nb::object>(), nb::keep_alive<1, 2>())
      .def("record", &TorchFeed::record)
      .def("record_one", &TorchFeed::record_one)
      .def("record_gradients", &TorchFeed::record_gradients)
      .def("record_output", &TorchFeed::record_output)
      .def("record_loss", &TorchFeed::record_loss)
      .def("watch", &TorchFeed::watch)
      .def("show_old_gradients", &TorchFeed::show_old_gradients)
      .def("show_scale", &TorchFeed::show_scale, "scale"_a.none())
      .def("show_overflow", &TorchFeed::show_overflow);
  module.def("still_hold", &still_hold);
}

}  // namespace tensortap::python
