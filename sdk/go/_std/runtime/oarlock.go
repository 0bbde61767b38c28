package runtime

import "unsafe"

// OarlockVariables has the addresses of the project's package-level variables, by their names.
//
//go:linkname OarlockVariables
var OarlockVariables = map[string]any{}

//go:linkname oarlockReseed
func oarlockReseed() {
	globalRand.init = false
	randinit()
	mrandinit(getg().m)
}

// oarlockGrow takes whole pages from the end of the memory. Unlike sysAlloc, it can't grow the stack.
//
//go:linkname oarlockGrow
//go:nosplit
func oarlockGrow(size uintptr) unsafe.Pointer {
	if bloc+size > blocMax {
		if growMemory(int32((bloc+size-blocMax)/physPageSize)) < 0 {
			return nil
		}
		blocMax = bloc + size
	}
	bloc += size
	return unsafe.Pointer(bloc - size)
}

// oarlockStaticSize is the memory that the collector does not count.
//
//go:linkname oarlockStaticSize
func oarlockStaticSize() uintptr { return firstmoduledata.end }
