package net

import (
	"context"
	_ "unsafe"
)

//oarlock:hook dial.go | func (d *Dialer) DialContext(ctx context.Context, network, address string) (Conn, error) { | if oarlockDial != nil { ctx, cancel := d.dialCtx(ctx); defer cancel(); return oarlockDial(ctx, network, address) }
//oarlock:hook lookup_unix.go | func (r *Resolver) lookupHost(ctx context.Context, host string) (addrs []string, err error) { | return oarlockResolve(host)
//oarlock:hook lookup_unix.go | func (r *Resolver) lookupIP(ctx context.Context, network, host string) (addrs []IPAddr, err error) { | return oarlockLookupIP(host)

//go:linkname oarlockDial
var oarlockDial func(ctx context.Context, network, address string) (Conn, error)

//go:linkname oarlockResolve
var oarlockResolve func(host string) ([]string, error)

func oarlockLookupIP(host string) (all []IPAddr, err error) {
	addresses, err := oarlockResolve(host)
	for _, address := range addresses {
		all = append(all, IPAddr{IP: ParseIP(address)})
	}
	return all, err
}
