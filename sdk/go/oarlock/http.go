//go:build wasip1

package oarlock

// net/http's transports, over the host's call.

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// chooseTransport returns nil for a transport that must make its own connections, by TCP.
func chooseTransport(t *http.Transport, request *http.Request) http.RoundTripper {
	if request.URL.Host == apiHost {
		return apiTransport{}
	}
	tls := t.TLSClientConfig
	hasOwnTLS := request.URL.Scheme == "https" && (t.DialTLSContext != nil || tls != nil && (tls.RootCAs != nil ||
		tls.InsecureSkipVerify || tls.ServerName != "" || tls.Certificates != nil || tls.GetClientCertificate != nil ||
		tls.VerifyConnection != nil || tls.VerifyPeerCertificate != nil))
	hasOwnDialer := t.DialContext != nil && !strings.HasPrefix(functionName(t.DialContext), "net.")
	if t.Proxy != nil {
		if proxy, err := t.Proxy(request); proxy != nil || err != nil {
			return nil
		}
	}
	if hasOwnTLS || hasOwnDialer {
		return nil
	}
	return outsideTransport{}
}

type outsideTransport struct{}

func (outsideTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := readBody(request)
	if err != nil {
		return nil, err
	}
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	var headers [][2]string
	if request.Host != "" && request.Host != request.URL.Host {
		headers = append(headers, [2]string{"Host", request.Host})
	}
	for name, values := range request.Header {
		for _, value := range values {
			headers = append(headers, [2]string{validText(name), value})
		}
	}
	options := object{}
	deadline, hasDeadline := request.Context().Deadline()
	if hasDeadline {
		options["timeoutMs"] = max(time.Until(deadline).Milliseconds(), 0)
	}
	// The client has put a user name into a header already.
	address := *request.URL
	address.User, address.Fragment = nil, ""
	answer, failure := hostSendHTTP(request.Method, validText(address.String()), headers, string(body), encode(options))
	if failure != nil && hasDeadline && time.Until(deadline) < time.Millisecond {
		return nil, context.DeadlineExceeded
	} else if failure != nil {
		return nil, failure
	}
	header := http.Header{}
	for _, field := range answer.headers {
		header.Add(field[0], field[1])
	}
	return response(request, answer.status, header, answer.body), nil
}

func readBody(request *http.Request) ([]byte, error) {
	if request.Body == nil {
		return nil, nil
	}
	defer request.Body.Close()
	return io.ReadAll(request.Body)
}

func response(request *http.Request, code int, header http.Header, body string) *http.Response {
	return &http.Response{
		Request: request, StatusCode: code, Status: fmt.Sprint(code, " ", http.StatusText(code)), Header: header,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body)),
	}
}
