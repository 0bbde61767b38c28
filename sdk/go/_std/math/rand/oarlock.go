package rand

import _ "unsafe"

// A source that was seeded before the snapshot is seeded again at its next use.

//oarlock:hook rng.go | type rngSource struct { | isOwn bool
//oarlock:hook rng.go | func (rng *rngSource) Seed(seed int64) { | rng.isOwn = oarlockResumed
//oarlock:hook rng.go | func (rng *rngSource) Uint64() uint64 { | if oarlockResumed && !rng.isOwn { rng.Seed(int64(runtime_rand())) }

var oarlockResumed bool

//go:linkname oarlockReseed
func oarlockReseed() { oarlockResumed = true }
