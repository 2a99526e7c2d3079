// The part of the PyTorch adapter that runs for every tensor. In Python it cost more than reading
// a small tensor does. PyTorch is reached through its Python objects and DLPack, and is not linked.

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

/// Hands plain tensors to the engine, and leaves all others to two Python functions.
class TorchFeed {
 public:
  /// `record_any(ids, tensors)` never raises; `on_gradient(tensor, receive)` copes with views.
  TorchFeed(Engine& engine, nb::object tensor_type, nb::object parameter_type,
            nb::object record_any, nb::object on_gradient)
      : hook_(engine.hook),
        tensor_type_(std::move(tensor_type)),
        parameter_type_(std::move(parameter_type)),
        record_any_(std::move(record_any)),
        on_gradient_(std::move(on_gradient)) {
    const nb::object table = nb::getattr(tensor_type_, "__dlpack_c_exchange_api__", nb::none());
    if (!nb::isinstance<nb::capsule>(table)) return;
    const auto* exchange = static_cast<const Exchange*>(nb::borrow<nb::capsule>(table).data());
    if (exchange->major_version == 1 && exchange->describe != nullptr) exchange_ = exchange;
  }

  void record(const std::vector<Id>& ids, const nb::list& tensors) const {
    std::vector<Handover> handovers;
    handovers.reserve(ids.size());
    for (const nb::handle tensor : tensors) {
      const std::optional<TensorView> view = plain_view(tensor);
      if (!view) return static_cast<void>(record_any_(ids, tensors));
      const bool frozen = tensor.type().is(parameter_type_) && !asks_for_gradient(tensor);
      handovers.push_back({id_of(ids.at(handovers.size())), *view, frozen});
    }
    const nb::gil_scoped_release release;
    hook_.record(handovers);
  }

  void record_one(Id id, nb::handle tensor) const {
    const std::optional<TensorView> view = plain_view(tensor);
    if (!view) return static_cast<void>(record_any_(nb::make_tuple(id), nb::make_tuple(tensor)));
    const nb::gil_scoped_release release;
    hook_.record(id_of(id), *view);
  }

  /// Takes (parameter, name, id of its gradient), and returns whether any has a gradient.
  bool record_gradients(const nb::list& parameters) const {
    std::vector<Id> ids;
    nb::list gradients;
    for (const nb::handle entry : parameters) {
      const nb::handle parameter = PyTuple_GetItem(entry.ptr(), 0);
      const nb::object gradient = nb::getattr(parameter, grad_);
      if (gradient.is_none() || !asks_for_gradient(parameter)) continue;
      ids.push_back(nb::cast<Id>(nb::handle(PyTuple_GetItem(entry.ptr(), 2))));
      gradients.append(gradient);
    }
    record(ids, gradients);
    return !ids.empty();
  }

  /// Records a layer's output, and arranges the same for its gradient.
  void record_output(std::pair<std::optional<Id>, std::optional<Id>> ids, nb::handle tensor) const {
    if (ids.first) record_one(*ids.first, tensor);
    if (!ids.second) return;
    const nb::object node = nb::getattr(tensor, grad_fn_);
    if (node.is_none()) return;
    const bool view = !nb::getattr(tensor, base_).is_none();
    const nb::object receive = nb::cast(Receiver{
        nb::find(this), *ids.second, view ? -1 : nb::cast<int>(nb::getattr(tensor, output_nr_))});
    if (view) {
      on_gradient_(tensor, receive);
    } else {
      node.attr(register_prehook_)(receive);
    }
  }

  /// A callback for autograd. It is given a gradient or, with a `slot`, those of a whole node.
  struct Receiver {
    void operator()(nb::handle given) const {
      const nb::object gradient = slot < 0 ? nb::borrow(given) : nb::object(given[slot]);
      if (!gradient.is_none()) nb::inst_ptr<TorchFeed>(feed)->record_one(id, gradient);
    }

    nb::object feed;
    Id id;
    int slot;
  };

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

  /// Takes (parameter, id of its gradient). One whose gradient is not plain is passed over.
  void show_old_gradients(const nb::dict& watched) const {
    for (const auto [owner, entry] : watched) {
      const nb::object old = nb::getattr(entry[0], grad_);
      hook_.observe_old_gradient(id_of(nb::cast<Id>(entry[1])), plain_view(old));
    }
  }

  /// Passes over one that is not plain, and so cannot be a loss scaler's doing.
  void show_loss_gradient(nb::handle gradient) const {
    if (const auto view = plain_view(gradient)) hook_.observe_loss_gradient(*view);
  }

 private:
  bool asks_for_gradient(nb::handle tensor) const {
    return nb::getattr(tensor, requires_grad_).is(Py_True);
  }

  Hook& hook_;
  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object record_any_;
  nb::object on_gradient_;
  const Exchange* exchange_ = nullptr;
  nb::object base_ = interned("_base");
  nb::object grad_ = interned("grad");
  nb::object grad_fn_ = interned("grad_fn");
  nb::object is_neg_ = interned("is_neg");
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
      .def(nb::init<Engine&, nb::object, nb::object, nb::object, nb::object>(),
           nb::keep_alive<1, 2>())
      .def("record", &TorchFeed::record)
      .def("record_one", &TorchFeed::record_one)
      .def("record_gradients", &TorchFeed::record_gradients)
      .def("record_output", &TorchFeed::record_output)
      .def("show_loss_gradient", &TorchFeed::show_loss_gradient)
      .def("show_old_gradients", &TorchFeed::show_old_gradients);
  module.def("still_hold", &still_hold);
}

}  // namespace tensortap::python
