package os

import _ "unsafe"

//oarlock:hook proc.go | func Exit(code int) { | if oarlockExit != nil { oarlockExit(code) }

//go:linkname oarlockExit
var oarlockExit func(code int)
