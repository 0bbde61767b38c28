//go:build wasip1

package oarlock

import (
	"runtime"
	"slices"
	"strings"
)

// goroutines returns the function that made each goroutine, by the goroutine's number.
func goroutines() map[string]string {
	dump, all := make([]byte, 256<<10), map[string]string{}
	for stack := range strings.SplitSeq(string(dump[:runtime.Stack(dump, true)]), "\n\n") {
		_, creator, _ := strings.Cut(stack, "\ncreated by ")
		creator, _, _ = strings.Cut(creator, "\n")
		creator, _, _ = strings.Cut(creator, " in goroutine")
		number, _, _ := strings.Cut(stack, " [")
		all[number] = creator
	}
	return all
}

// lingering returns who has made the new goroutines that go on for longer than a moment.
func lingering(before map[string]string) (creators []string) {
	for range 4 {
		runtime.Gosched()
	}
	for number, creator := range goroutines() {
		_, isOld := before[number]
		isOfLibrary := func(prefix string) bool { return strings.HasPrefix(creator, prefix) }
		libraries := []string{"net/http.", "database/sql.", "context.", "os/signal.", controllerRuntime + "pkg/internal/"}
		if !isOld && creator != "" && !isForgone(creator) && !slices.ContainsFunc(libraries, isOfLibrary) {
			creators = append(creators, creator)
		}
	}
	slices.Sort(creators)
	return slices.Compact(creators)
}
