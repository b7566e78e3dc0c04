#include "activities/arithmetic/host.h"

#include <ATen/Parallel.h>
#include <malloc.h>

#include <cstdlib>

namespace swarmflow::training {

void PrepareProcess() {
  for (const char* name :
       {"OMP_DYNAMIC", "OMP_THREAD_LIMIT", "MKL_CBWR", "MKL_DOMAIN_NUM_THREADS", "MKL_DYNAMIC",
        "MKL_ENABLE_INSTRUCTIONS", "DNNL_CPU_ISA_HINTS", "DNNL_DEFAULT_FPMATH_MODE", "DNNL_MAX_CPU_ISA",
        "ONEDNN_CPU_ISA_HINTS", "ONEDNN_DEFAULT_FPMATH_MODE", "ONEDNN_MAX_CPU_ISA", "NVIDIA_TF32_OVERRIDE",
        "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"}) {
    unsetenv(name);
  }
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
}

void UseThreads(int count) {
  // A thread's first use of LibTorch adopts the count that any other thread set last. Get that over with.
  at::internal::lazy_init_num_threads();
  at::set_num_threads(count);
}

}  // namespace swarmflow::training
