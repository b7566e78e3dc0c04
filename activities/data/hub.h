#pragma once

// Models on the Hugging Face hub, which are named hf://ORG/NAME[@REVISION]. Everything here throws
// InputError.

#include "common/files.h"

namespace swarmflow::training {

struct HubModel {
  explicit HubModel(const std::string& url);

  std::string repository;
  std::string revision;  // Empty means the main branch.
};

// The same model, with the commit that its revision now names.
std::string PinnedHubUrl(const std::string& url);

// The folder in Hugging Face's cache that has a hub model's settings and tokenizer, and with `with_weights`
// those too. It downloads what is missing. Any other path stays as it is.
fs::path LocalModel(const fs::path& source, bool with_weights);

}  // namespace swarmflow::training
