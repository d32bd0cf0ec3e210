#pragma once

namespace floret {

/// From now on this thread, and any that it starts, gives up its core the moment that another
/// program or thread wants it, and keeps only a small share against those. It cannot be undone.
void work_in_background();

}  // namespace floret
