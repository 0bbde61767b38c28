package http

import _ "unsafe"

//oarlock:hook roundtrip.go | func (t *Transport) RoundTrip(req *Request) (*Response, error) { | if other := oarlockTransport(t, req); other != nil { return other.RoundTrip(req) }

//go:linkname oarlockTransport
var oarlockTransport func(*Transport, *Request) RoundTripper
