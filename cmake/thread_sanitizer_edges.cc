// Linked into the programs of a ThreadSanitizer build. gRPC comes prebuilt, so TSan cannot see how it hands a
// call from one thread to the next. Suppressing every report with gRPC in its stack would hide most of our
// own code, which runs in gRPC's callbacks. These stand in front of the functions where gRPC takes and gives
// work, and tell TSan that all of gRPC is one lock.

#include <absl/synchronization/mutex.h>
#include <dlfcn.h>
#include <grpc/grpc.h>
#include <sanitizer/tsan_interface.h>

namespace {

char all_of_grpc;

// The library's own version of the function that calls this.
template <class Function>
[[gnu::noinline]] Function* Original() {
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

}  // namespace

// A thread of gRPC's takes a lock to get each callback.
void absl::Mutex::lock() {
  static auto* const original = Original<void(Mutex*)>();
  original(this);
  __tsan_acquire(&all_of_grpc);
}

void absl::Mutex::unlock() {
  static auto* const original = Original<void(Mutex*)>();
  __tsan_release(&all_of_grpc);
  original(this);
}

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static auto* const original = Original<decltype(grpc_call_start_batch)>();
  __tsan_release(&all_of_grpc);
  return original(call, ops, nops, tag, reserved);
}
