//go:build wasip1

package oarlock

import (
	"encoding/json"
	"fmt"
	"reflect"
	"runtime"
	"strings"
)

type object = map[string]any

// panicText has the files and lines that led to a panic, innermost first. Call it while recovering.
func panicText(cause any) string {
	text, callers := fmt.Sprint(cause), make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers)])
	for places := 0; places < 4; {
		frame, hasMore := frames.Next()
		if !strings.HasPrefix(frame.Function, "runtime.") && !strings.HasPrefix(frame.Function, ownPackage+".") && frame.File != "" {
			text, places = fmt.Sprintf("%s, at %s:%d", text, frame.File, frame.Line), places+1
		}
		if !hasMore {
			break
		}
	}
	return text
}

var ownPackage = reflect.TypeFor[span]().PkgPath()

func functionName(function any) string {
	return runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
}

// encode is for values that can always be encoded.
func encode(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// The host traps on a string that is not UTF-8.
func validText(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}
