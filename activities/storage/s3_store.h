#pragma once

#include "activities/storage/store.h"

namespace swarmflow::training {

// The object store that the environment names; docs/swarm.md lists the variables. A missing object is ENOENT,
// a refusal EACCES, a missing bucket ENXIO, a changed object ESTALE, and any transient error EAGAIN.
Store& S3Store();

}  // namespace swarmflow::training
