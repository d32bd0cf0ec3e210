#pragma once

#include <span>

#include "runtime/training/objective.hpp"
#include "runtime/training/settings.hpp"

// The adapter that a run starts from.
namespace floret {

/// All zeros. Refuses a target that no block has, with the nearest one, and a prompt that leaves
/// no room in the context.
Adapter lay_out_adapter(const AdapterSettings& settings, const ModelLayers& layers,
                        int context_length);

/// LoRA starts as in PEFT, and changes nothing yet. A prompt starts as tokens of these examples.
void draw_first_values(Adapter& adapter, std::span<const Example> examples, Objective& objective,
                       std::uint64_t seed);

/// Refuses an adapter that cannot be trained, or is not what the settings ask for.
void check_adapter_fits(const Adapter& adapter, const AdapterSettings& settings,
                        const ModelLayers& layers, int context_length);

/// The adapter's sizes, by the flags that would set them.
Recipe recipe_of(const Adapter& adapter);

}  // namespace floret
