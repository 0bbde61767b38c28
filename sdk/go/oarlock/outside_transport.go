//go:build wasip1

package oarlock

// net/http's default transport, over the host's call.

import (
	"net/http"
	"time"
)

type outsideTransport struct{}

func (outsideTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := readBody(request)
	if err != nil {
		return nil, err
	}
	var headers [][2]string
	for name, values := range request.Header {
		for _, value := range values {
			headers = append(headers, [2]string{validText(name), value})
		}
	}
	options := object{}
	if deadline, hasDeadline := request.Context().Deadline(); hasDeadline {
		options["timeoutMs"] = max(time.Until(deadline).Milliseconds(), 0)
	}
	// The client has put a user name into a header already.
	address := *request.URL
	address.User, address.Fragment = nil, ""
	answer, failure := hostSendHTTP(request.Method, validText(address.String()), headers, string(body), encode(options))
	if failure != nil {
		return nil, failure
	}
	header := http.Header{}
	for _, field := range answer.headers {
		header.Add(field[0], field[1])
	}
	return response(request, answer.status, header, answer.body), nil
}
