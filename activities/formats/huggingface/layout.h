#pragma once

// How our tensors are named and stored in a folder of Hugging Face's `transformers`.

#include "training_sdk/manifest.h"
#include "training_sdk/model_layout.h"

namespace swarmflow::training {

using Floats = std::vector<float>;

// The tensors of a gpt2 or a llama in that format, by our names and in our orientation. A GPT-2 there always
// has every bias.
std::vector<ParameterShape> StoredShapes(const ModelConfig& model);

// Their name for one of those, or for the module of a linear map such as "layers.0.attn.query".
std::string TheirName(const ModelConfig& model, const std::string& ours);

// Whether they store it as [inputs, outputs].
bool IsTransposed(const ModelConfig& model, const ParameterShape& shape);
Floats Transposed(const Floats& values, std::int64_t rows);

// `type` is F32, F16 or BF16.
Floats FloatsOf(std::string_view bytes, const std::string& type = "F32");
// As float32, or rounded to the nearest bfloat16.
std::string BytesOfFloats(const Floats& values, bool bfloat16 = false);

}  // namespace swarmflow::training
