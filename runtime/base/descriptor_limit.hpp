#pragma once

namespace floret {

/// Raises the process's soft limit, which is usually 1,024. A connection out takes four.
void allow_many_descriptors();

}  // namespace floret
