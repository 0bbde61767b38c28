//go:build wasip1

package oarlock

// Events.

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/reference"
)

type eventRecorder struct{ kinds *kinds }

func (r eventRecorder) record(regarding runtime.Object, eventType, reason, note string) {
	about, err := reference.GetReference(r.kinds.scheme, regarding)
	if err != nil {
		hostLog(levelWarn, validText(fmt.Sprintf("the Event %s is about no object: %v", reason, err)))
		return
	}
	if stage != reconciling {
		hostLog(levelWarn, validText(fmt.Sprintf("only a reconcile can record the Event %s: %s", reason, note)))
		return
	}
	severity := uint32(0)
	if eventType == corev1.EventTypeWarning {
		severity = 1
	}
	hostEvent(severity, validText(reason), validText(note), target{about.APIVersion, about.Kind, about.Namespace, about.Name})
}

func (r eventRecorder) Eventf(regarding, _ runtime.Object, eventType, reason, _, note string, arguments ...any) {
	r.record(regarding, eventType, reason, fmt.Sprintf(note, arguments...))
}

func (r eventRecorder) AnnotatedEventf(regarding, _ runtime.Object, _ map[string]string, eventType, reason, _, note string, arguments ...any) {
	r.record(regarding, eventType, reason, fmt.Sprintf(note, arguments...))
}

// A coreRecorder has the older interface.
type coreRecorder struct{ events eventRecorder }

func (r coreRecorder) Event(regarding runtime.Object, eventType, reason, note string) {
	r.events.record(regarding, eventType, reason, note)
}

func (r coreRecorder) Eventf(regarding runtime.Object, eventType, reason, note string, arguments ...any) {
	r.Event(regarding, eventType, reason, fmt.Sprintf(note, arguments...))
}

func (r coreRecorder) AnnotatedEventf(regarding runtime.Object, _ map[string]string, eventType, reason, note string, arguments ...any) {
	r.Eventf(regarding, eventType, reason, note, arguments...)
}
