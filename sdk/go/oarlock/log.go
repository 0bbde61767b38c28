//go:build wasip1

package oarlock

// logr, over the host's log.

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The cases of the enum `level`.
const (
	levelTrace = iota
	levelDebug
	levelInfo
	levelWarn
	levelError
)

// By logr's verbosity. client-go shows whole requests above these.
var levels = []uint32{levelInfo, levelDebug, levelTrace}

var lastLine string

type sink struct {
	prefix string
	values []any
}

func (sink) Init(logr.RuntimeInfo)      {}
func (sink) Enabled(verbosity int) bool { return verbosity < len(levels) }

func (s sink) WithName(name string) logr.LogSink { return sink{s.prefix + name + ": ", s.values} }

func (s sink) WithValues(values ...any) logr.LogSink {
	return sink{s.prefix, slices.Concat(s.values, values)}
}

func (s sink) Info(verbosity int, message string, values ...any) {
	lastLine = s.line(message, values)
	hostLog(levels[max(verbosity, 0)], lastLine)
}

func (s sink) Error(err error, message string, values ...any) {
	if err != nil {
		message = fmt.Sprint(message, ": ", err)
	}
	lastLine = s.line(message, values)
	hostLog(levelError, lastLine)
}

func (s sink) line(message string, values []any) string {
	var line strings.Builder
	line.WriteString(s.prefix + message)
	for pair := range slices.Chunk(slices.Concat(s.values, values), 2) {
		fmt.Fprintf(&line, " %v=%s", pair[0], shown(pair[len(pair)-1]))
	}
	return validText(line.String())
}

// shown has only the names of an object, as controller-runtime's logger does.
func shown(value any) (text string) {
	// A method may panic on nil.
	defer func() {
		if recover() != nil {
			text = "null"
		}
	}()
	switch typed := value.(type) {
	case client.Object:
		value = strings.TrimPrefix(client.ObjectKeyFromObject(typed).String(), "/")
	case error, fmt.Stringer:
		value = fmt.Sprint(typed)
	case logr.Marshaler:
		value = typed.MarshalLog()
	}
	if plain, isText := value.(string); isText {
		return fmt.Sprintf("%q", plain)
	} else if encoded, err := json.Marshal(value); err == nil {
		return string(encoded)
	}
	return fmt.Sprintf("%+v", value)
}

// warnOf says at most once in ten minutes that the thing of this name is lost.
func warnOf(name, problem string) {
	if key := "lost/" + name; stage != reconciling || hostStashGet(key) == "" {
		hostLog(levelWarn, validText(problem+", "+orForgo(name)))
		// Where the host keeps nothing, the warning comes again.
		_ = hostStashSet(key, "\x01", 10*time.Minute)
	}
}
