// Package private has what Warren's own front ends may ask of the broker, and
// other programs may not.
package private

import "context"

type ignoringMemoryLimit struct{ context.Context }

// IgnoreMemoryLimit is the context for a publish that must not wait for room,
// because it takes the place of a message which is about to be acked.
var IgnoreMemoryLimit context.Context = ignoringMemoryLimit{context.Background()}
