//go:build wasip1

package oarlock

// What `oarlock build` adds to the standard library, or does to the linked module.

import (
	"context"
	_ "math/rand"
	_ "math/rand/v2"
	"net"
	"net/http"
	"unsafe"
)

//go:linkname reseedRuntime runtime.oarlockReseed
func reseedRuntime()

//go:linkname reseedRand math/rand.oarlockReseed
func reseedRand()

//go:linkname reseedRandV2 math/rand/v2.oarlockReseed
func reseedRandV2()

//go:linkname growMemory runtime.oarlockGrow
func growMemory(size uintptr) unsafe.Pointer

//go:linkname staticSize runtime.oarlockStaticSize
func staticSize() uintptr

//go:linkname projectVariables runtime.OarlockVariables
var projectVariables map[string]any

//go:linkname onExit os.oarlockExit
var onExit func(code int)

//go:linkname onDial net.oarlockDial
var onDial func(ctx context.Context, network, address string) (net.Conn, error)

//go:linkname onResolve net.oarlockResolve
var onResolve func(host string) ([]string, error)

//go:linkname onRoundTrip net/http.oarlockTransport
var onRoundTrip func(*http.Transport, *http.Request) http.RoundTripper

func init() {
	onDial, onResolve, onRoundTrip = dial, resolve, chooseTransport
	keptAlive = append(keptAlive, calledRemovedMethod, newCache, configOfContext, inClusterConfig)
}

// The functions that `oarlock build` looks for by name.
var keptAlive []any

// KeepProtobuf keeps the protobuf methods of Kubernetes' types in the module. Call it from the setup.
//
//go:noinline
func KeepProtobuf() { keptAlive = append(keptAlive, KeepProtobuf) }

//go:noinline
func calledRemovedMethod() {
	panic("the build has left out the protobuf methods of Kubernetes' types, such as Marshal; call oarlock.KeepProtobuf() in the entry point")
}
