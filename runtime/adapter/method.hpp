#pragma once

namespace floret {

/// How an adapter changes a model.
enum class Method { lora, prompt, deep_prompt };

}  // namespace floret
