package rand

import _ "unsafe"

//oarlock:hook pcg.go | func NewPCG(seed1, seed2 uint64) *PCG { | return oarlockTrack(&PCG{seed1, seed2})
//oarlock:hook chacha8.go | func NewChaCha8(seed [32]byte) *ChaCha8 { | if c := new(ChaCha8); true { c.Seed(seed); return oarlockTrack(c) }

var (
	oarlockResumed bool
	// Those that were made before the snapshot.
	oarlockSources []Source
)

func oarlockTrack[S Source](source S) S {
	if !oarlockResumed {
		oarlockSources = append(oarlockSources, source)
	}
	return source
}

//go:linkname oarlockReseed
func oarlockReseed() {
	oarlockResumed = true
	for _, source := range oarlockSources {
		switch source := source.(type) {
		case *PCG:
			source.Seed(Uint64(), Uint64())
		case *ChaCha8:
			var seed [32]byte
			for place := range seed {
				seed[place] = byte(Uint64())
			}
			source.Seed(seed)
		}
	}
}
