// Included first in a sanitizer's build. Abseil's and Protobuf's headers add fields and checks when they see
// a sanitizer, which their prebuilt libraries know nothing of.
#pragma once

#include <absl/base/config.h>

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_LEAK_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
