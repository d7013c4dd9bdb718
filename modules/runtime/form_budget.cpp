#include "runtime/form_budget.hpp"

#include "core/fail.hpp"
#include "core/memory.hpp"

namespace gyre::engine {

void FormBudget::add(std::span<const PackedWeightPtr> forms) {
    if (limit_ == 0) return;
    for (const PackedWeightPtr& form : forms) {
        if (forms_.insert(form.get()).second) bytes_ += form->byteSize();
    }
}

bool FormBudget::fits(size_t tensorBytes) {
    if (limit_ == 0 || tensorBytes + bytes_ <= limit_) return true;
    bytes_ = 0;
    for (const PackedWeight* form : forms_) bytes_ += form->byteSize();
    return tensorBytes + bytes_ <= limit_;
}

void FormBudget::check(size_t tensorBytes) {
    if (fits(tensorBytes)) return;
    failResource("at least {} of memory is needed, {} of it for packed weights, but the limit is set to {}",
                 describeBytes(tensorBytes + bytes_), describeBytes(bytes_), describeBytes(limit_));
}

}  // namespace gyre::engine
