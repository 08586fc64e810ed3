// The Python package's binding. It knows only the installed headers, and nothing of PyTorch.
#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <tandem/borrow.h>
#include <tandem/builder.h>
#include <tandem/commands.h>
#include <tandem/compare.h>
#include <tandem/model.h>
#include <tandem/profile.h>
#include <tandem/session.h>

#include <mutex>

namespace nb = nanobind;
using namespace tandem;

namespace {

using Array = nb::ndarray<nb::ro>;
using Arrays = std::vector<std::optional<Array>>;
using Flags = std::map<std::string, std::string>;

Tensor borrowed(const Array& array) {
  struct Lent {
    Array array;
    DLManagedTensorVersioned managed;
  };
  const nb::dlpack::dtype type = array.dtype();
  const DLManagedTensorVersioned managed{
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = nullptr,
      .deleter =
          [](DLManagedTensorVersioned* self) { delete static_cast<Lent*>(self->manager_ctx); },
      .flags = DLPACK_FLAG_BITMASK_READ_ONLY,
      .dl_tensor = {.data = const_cast<void*>(array.data()),
                    .device = {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
                    .ndim = static_cast<int32_t>(array.ndim()),
                    .dtype = {type.code, type.bits, type.lanes},
                    .shape = const_cast<int64_t*>(array.shape_ptr()),
                    .strides = const_cast<int64_t*>(array.stride_ptr())}};
  auto* lent = new Lent{array, managed};
  lent->managed.manager_ctx = lent;
  return from_dlpack(&lent->managed);
}

Tensors borrowed(const Arrays& arrays) {
  Tensors tensors;
  for (const std::optional<Array>& array : arrays)
    tensors.push_back(array ? borrowed(*array) : Tensor());
  return tensors;
}

// With None for an undefined tensor.
template <class Framework>
nb::list lent(const Tensors& tensors) {
  nb::list arrays;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) {
      arrays.append(nb::none());
      continue;
    }
    DLManagedTensorVersioned* managed = to_dlpack(tensor);
    const nb::capsule owner(managed, [](void* held) noexcept {
      auto* self = static_cast<DLManagedTensorVersioned*>(held);
      self->deleter(self);
    });
    const DLTensor& view = managed->dl_tensor;
    const std::vector<size_t> shape(view.shape, view.shape + view.ndim);
    arrays.append(
        nb::cast(nb::ndarray<Framework>(view.data, shape.size(), shape.data(), owner, view.strides,
                                        {view.dtype.code, view.dtype.bits, view.dtype.lanes},
                                        view.device.device_type, view.device.device_id),
                 nb::rv_policy::reference));
  }
  return arrays;
}

// Keeps warnings for Python, and lets Ctrl-C end long work.
class Ear final : public Listener {
 public:
  void heard(MessageKind kind, std::string_view text) override {
    const std::lock_guard lock(mutex_);
    if (kind == MessageKind::kWarning) warnings_.emplace_back(text);
  }

  void advanced(std::string_view, double, std::string_view) override {
    const nb::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() == 0) return;
    interrupt_.emplace();
    Session::current().cancel();
  }

  // Call it with the GIL.
  void pass_on() {
    if (interrupt_) {
      Session::current().resume();
      throw nb::python_error(*std::exchange(interrupt_, std::nullopt));
    }
    std::unique_lock lock(mutex_);
    const std::vector<std::string> warnings = std::exchange(warnings_, {});
    lock.unlock();
    for (const std::string& warning : warnings) {
      if (PyErr_WarnEx(PyExc_RuntimeWarning, warning.c_str(), 1) != 0) throw nb::python_error();
    }
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> warnings_;
  std::optional<nb::python_error> interrupt_;
};

struct Runtime {
  std::shared_ptr<Ear> ear = std::make_shared<Ear>();
  Session session{{.listener = ear}};
  // A compiled function serves one thread at a time, and they all want the same cores.
  std::mutex turn;
};

// Tensors may outlive the interpreter's end, so it is never destroyed.
Runtime& runtime() {
  static auto* const only = new Runtime;
  return *only;
}

// Runs the work in the package's session, and without the GIL.
template <class Work>
auto released(const Work& work) {
  const InSession entered(runtime().session);
  try {
    auto result = [&] {
      const nb::gil_scoped_release unlocked;
      const std::lock_guard lock(runtime().turn);
      return work();
    }();
    runtime().ear->pass_on();
    return result;
  } catch (const Interrupted&) {
    runtime().ear->pass_on();
    throw;
  }
}

CompileOptions options_of(const Flags& flags) {
  std::vector<Option> options;
  for (const auto& [name, value] : flags) options.emplace_back(name, value);
  return compile_options(options);
}

struct Step {
  template <class Work>
  auto on(uintptr_t stream, const Work& work) const {
    return released([&] {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives a stream as a number.
      const OnStream lent_stream(device, reinterpret_cast<void*>(stream));
      return work();
    });
  }

  Function function;
  Compiled compiled;
  Device device;
};

Step step_of(const Function& function, const Flags& flags, Device device) {
  return released([&] { return Step{function, Compiled(function, options_of(flags)), device}; });
}

std::vector<TensorType> types_in(const Arrays& arrays) {
  std::vector<TensorType> types;
  for (const Tensor& tensor : borrowed(arrays)) types.push_back(tensor.type());
  return types;
}

struct Saved {
  Step step;
  Backward backward;
};

void bind_steps(nb::module_& module) {
  nb::class_<FunctionBuilder>(module, "Builder")
      .def(nb::init<>())
      .def("input", &FunctionBuilder::input)
      .def("take_draws", &FunctionBuilder::take_draws)
      .def("constant",
           [](FunctionBuilder& self, DType dtype, const Shape& shape, const nb::bytes& data) {
             const TensorType type(dtype, shape);
             if (type.bytes() != data.size())
               throw InputError("the bytes are not those of " + to_string(type));
             return self.constant(type, data.c_str());
           })
      .def("call",
           [](FunctionBuilder& self, const std::string& op, const std::vector<int>& inputs,
              const FunctionBuilder::Attributes& attributes, int outputs, const std::string& name,
              const std::string& layer) {
             return self.call(op, inputs, attributes, {outputs, name, layer});
           })
      .def("finish", [](const FunctionBuilder& self, const std::vector<int>& outputs,
                        const std::string& device, const Flags& flags) {
        return step_of(released([&] { return self.function(outputs, Device(device)); }), flags,
                       Device(device));
      });

  nb::class_<Step>(module, "Step")
      .def("check",
           [](const Step& self, const Arrays& inputs, const std::vector<int>& sources) {
             const std::vector<TensorType> types = types_in(inputs);
             released([&] {
               return Compiled(self.function, {.eager = true}).plan(types, self.device, sources);
             });
           })
      .def("plan",
           [](const Step& self, const Arrays& inputs, const std::vector<int>& sources) {
             const std::vector<TensorType> types = types_in(inputs);
             return released([&] { return self.compiled.plan(types, self.device, sources); });
           })
      .def("call",
           [](const Step& self, const Arrays& arrays, uintptr_t stream) {
             const Tensors inputs = borrowed(arrays);
             return lent<nb::pytorch>(self.on(stream, [&] { return self.compiled(inputs); }));
           })
      .def("call_for_numpy",
           [](const Step& self, const Arrays& arrays) {
             const Tensors inputs = borrowed(arrays);
             return lent<nb::numpy>(released([&] { return self.compiled(inputs); }));
           })
      .def("forward", [](const Step& self, const Arrays& arrays, const std::vector<int>& numbers,
                         uintptr_t stream) {
        const Tensors inputs = borrowed(arrays);
        Tensors sources;
        for (const int number : numbers) sources.push_back(inputs.at(number));
        ForwardResult result =
            self.on(stream, [&] { return self.compiled.forward(inputs, sources); });
        return nb::make_tuple(lent<nb::pytorch>(result.outputs),
                              Saved{self, std::move(result.backward)});
      });

  nb::class_<Saved>(module, "Saved")
      .def("backward", [](Saved& self, const Arrays& arrays, bool keeps, uintptr_t stream) {
        const Tensors gradients = borrowed(arrays);
        return lent<nb::pytorch>(self.step.on(stream, [&] {
          return self.backward(gradients, keeps ? KeepSaved::kYes : KeepSaved::kNo);
        }));
      });

  nb::class_<StepPlan>(module, "StepPlan")
      .def_ro("kernels", &StepPlan::kernels)
      .def_ro("planned_bytes", &StepPlan::peak_bytes)
      .def_ro("saved_activation_bytes", &StepPlan::saved_activation_bytes)
      .def_ro("arena_bytes", &StepPlan::arena_bytes)
      .def_ro("arena_lower_bound_bytes", &StepPlan::arena_lower_bound_bytes)
      .def_ro("recomputed_flops", &StepPlan::recomputed_flops)
      .def_ro("quantized_values", &StepPlan::quantized_values)
      .def_ro("swapped_bytes", &StepPlan::swapped_bytes);
}

void bind_models(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def(
          "__init__",
          [](Model* self, const std::filesystem::path& file, const std::filesystem::path& weights) {
            new (self) Model(released([&] { return Model(file, {.weights = weights}); }));
          })
      .def_prop_ro("input_names", &Model::input_names)
      .def_prop_ro("output_names", &Model::output_names)
      .def("step", [](const Model& self, const Flags& flags) {
        return step_of(
            [self](TensorSpan inputs) {
              const NoGrad no_grad;
              return self({inputs.begin(), inputs.end()}, Use::kInference);
            },
            flags, Device());
      });
}

void bind_answers(nb::module_& module) {
  nb::class_<Profiler>(module, "Profiler")
      .def("__init__",
           [](Profiler* self, const std::string& device) { new (self) Profiler(Device(device)); })
      .def("start_step",
           [](Profiler& self) {
             const InSession entered(runtime().session);
             self.start_step();
           })
      .def("finish_step",
           [](Profiler& self) {
             const InSession entered(runtime().session);
             self.finish_step();
           })
      .def("abandon_step", &Profiler::abandon_step)
      .def("start_foreign", &Profiler::start_foreign)
      .def("finish_foreign", &Profiler::finish_foreign)
      .def("save", [](const Profiler& self, const std::filesystem::path& path) {
        const InSession entered(runtime().session);
        self.save(path);
      });

  module.def("compare", [](const std::function<void()>& first, const std::function<void()>& second,
                           double seconds) {
    const SpeedUp found = compare(first, second, seconds);
    return nb::make_tuple(found.value, found.low, found.high, found.pairs, found.verdict);
  });
  module.def("memory", [](const std::string& device) {
    const MemoryUse use = runtime().session.memory(Device(device));
    return std::pair(use.now, use.peak);
  });
}

}  // namespace

NB_MODULE(_native, module) {
  // Dynamo's caches hold steps until the process ends.
  nb::set_leak_warnings(false);
  const nb::exception<InputError> input_error(module, "InputError", PyExc_ValueError);
  const nb::exception<OutOfMemory> out_of_memory(module, "OutOfMemory", PyExc_MemoryError);
  nb::enum_<DType>(module, "DType")
      .value("float32", DType::kF32)
      .value("float64", DType::kF64)
      .value("bfloat16", DType::kBF16)
      .value("float16", DType::kF16)
      .value("int8", DType::kI8)
      .value("int16", DType::kI16)
      .value("int32", DType::kI32)
      .value("int64", DType::kI64)
      .value("uint8", DType::kU8)
      .value("bool", DType::kBool);
  module.def("is_eager", [](const Flags& flags) { return options_of(flags).eager; });
  module.def("set_threads", [](int count) {
    const InSession entered(runtime().session);
    set_cpu_threads(count);
  });
  bind_steps(module);
  bind_models(module);
  bind_answers(module);
}
