// Lets Python hand tensors to Tandem and back.
#include <tandem/borrow.h>
#include <tandem/ops.h>

// Adds the second tensor to the first in place, and returns the first's old values.
extern "C" DLManagedTensorVersioned* add_in_place(DLManagedTensorVersioned* target,
                                                  DLManagedTensorVersioned* term) try {
  const tandem::Tensor second = tandem::from_dlpack(term);
  tandem::Tensor first = tandem::from_dlpack(target);
  const tandem::Tensor old = first.detach();
  first.assign(first + second);
  return tandem::to_dlpack(old);
} catch (const tandem::InputError&) {
  return nullptr;
}
