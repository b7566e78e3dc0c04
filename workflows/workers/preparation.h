#pragma once

#include "workflows/run.h"

namespace swarmflow::training {

// Makes one attempt to have some worker convert the data, claim checkpoint.dir and describe the model. One
// worker that can see the files is enough. Throws ApplicationError if every worker refuses the run.
Task<> Prepare(Run& run);

}  // namespace swarmflow::training
